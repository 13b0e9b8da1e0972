package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// soundRounds is the fewest rounds whose medians can settle a target.
const soundRounds = 3

type options struct {
	binary, dir     string
	chart, markdown string
	rounds          int
	scale           scale
	others          []filesystem
	sections        []section
	steps           []step
}

func parseOptions(args []string) (options, error) {
	var o options
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.StringVar(&o.binary, "loam", "bin/loam", "the `binary` to measure")
	flags.StringVar(&o.dir, "dir", "/var/tmp", "a `directory` on the disk to measure on; hugefile needs up to 40 GiB there")
	flags.StringVar(&o.chart, "chart", "", "draw the everyday and saving sections into this SVG `file`")
	flags.StringVar(&o.markdown, "markdown", "", "write the results to this Markdown `file` too")
	flags.IntVar(&o.rounds, "rounds", 0, "`number` of rounds (default 3, or 1 with -small)")
	small := flags.Bool("small", false, "use tiny sizes, to check the benchmark itself")
	mostFiles := flags.Int("most-files", 0, "`number` of files in the growth section's largest sandbox (default 1,000,000)")
	blobs := flags.Int("blobs", 0, "`number` of blobs in the collect section's larger store (default 10,000,000)")
	only := flags.String("only", "", "comma-separated `names` of sections, or of steps of the everyday section")
	flags.Func("also", "do the everyday work in this `NAME=DIR` too; may be repeated", o.addOther)
	err := flags.Parse(args)
	switch {
	case errors.Is(err, flag.ErrHelp):
		printUsage(flags)
		return o, err
	case err != nil:
		return o, fmt.Errorf("%w; see -h", err)
	case flags.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q; see -h", flags.Arg(0))
	}

	rounds := soundRounds
	if o.scale = fullScale; *small {
		o.scale, rounds = smallScale, 1
	}
	if o.scale.mostFiles = cmp.Or(*mostFiles, o.scale.mostFiles); o.scale.mostFiles <= o.scale.manyFiles {
		return o, fmt.Errorf("-most-files must be above %d", o.scale.manyFiles)
	}
	if o.scale.blobs = cmp.Or(*blobs, o.scale.blobs); o.scale.blobs < 0 || o.scale.blobs%smallScale.blobs != 0 {
		return o, fmt.Errorf("-blobs must be a positive multiple of %d", smallScale.blobs)
	}
	flags.Visit(func(f *flag.Flag) {
		if f.Name == "rounds" {
			rounds = o.rounds
		}
	})
	if o.rounds = rounds; rounds < 1 {
		return o, errors.New("-rounds must be at least 1")
	}
	if err := o.choose(*only); err != nil {
		return o, err
	}
	return o, o.checkPaths()
}

func printUsage(flags *flag.FlagSet) {
	flags.SetOutput(os.Stdout)
	fmt.Println("Flags:")
	flags.PrintDefaults()
	fmt.Println("\nSections:")
	for _, s := range sections {
		fmt.Printf("  %-17s%s\n", s.name, s.about)
	}
	fmt.Println("\nSteps:")
	for _, s := range steps {
		fmt.Printf("  %-17s%s\n", s.name, s.about)
	}
}

func (o *options) addOther(value string) error {
	name, dir, _ := strings.Cut(value, "=")
	if name == "" || !isDir(dir) {
		return errors.New("give a name and an existing directory as NAME=DIR")
	}
	o.others = append(o.others, directory(name, dir))
	return nil
}

// choose picks the sections and steps that a list names. An empty list names them all.
func (o *options) choose(list string) error {
	if list == "" {
		o.sections, o.steps = sections, steps
		return nil
	}
	wanted := map[string]bool{}
	for name := range strings.SplitSeq(list, ",") {
		name = strings.TrimSpace(name)
		if !slices.ContainsFunc(sections, func(s section) bool { return s.name == name }) &&
			!slices.ContainsFunc(steps, func(s step) bool { return s.name == name }) {
			return fmt.Errorf("no section or step is called %q; -h lists them", name)
		}
		wanted[name] = true
	}
	for _, s := range slices.Backward(steps) {
		if wanted[s.name] || wanted["everyday"] {
			wanted[s.needs] = true
			o.steps = slices.Insert(o.steps, 0, s)
		}
	}
	wanted["everyday"] = len(o.steps) > 0
	o.sections = slices.DeleteFunc(slices.Clone(sections), func(s section) bool { return !wanted[s.name] })
	return nil
}

// checkPaths refuses now what would otherwise fail after many minutes.
func (o *options) checkPaths() error {
	drawn := slices.ContainsFunc(o.sections, func(s section) bool { return s.name == "everyday" || s.name == "saving" })
	if o.chart != "" && !drawn {
		return errors.New("-chart draws the everyday and saving sections; add one to -only")
	}
	for _, dir := range []string{o.dir, filepath.Dir(o.chart), filepath.Dir(o.markdown)} {
		if !isDir(dir) {
			return fmt.Errorf("%q is not a directory; make it first", dir)
		}
	}
	binary, err := exec.LookPath(o.binary)
	if err != nil {
		return fmt.Errorf("%w; run make build", err)
	}
	o.binary, err = filepath.Abs(binary)
	return err
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}
