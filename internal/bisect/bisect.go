// Package bisect finds the first of a line of snapshots on which a command fails.
package bisect

import (
	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
)

// statusSkip says that a snapshot cannot be judged, as it does to git.
const statusSkip = 125

// Verdict is what a trial says of a snapshot.
type Verdict string

// The verdicts.
const (
	Good    Verdict = "good"
	Bad     Verdict = "bad"
	Skipped Verdict = "skipped"
)

// VerdictOf reads a command's exit status.
func VerdictOf(status int) Verdict {
	switch status {
	case 0:
		return Good
	case statusSkip:
		return Skipped
	}
	return Bad
}

// Trial is one run of the command.
type Trial struct {
	Ref     string  `json:"ref"`
	Status  int     `json:"status"`
	Verdict Verdict `json:"verdict"`
}

// Result is where the command began to fail.
type Result struct {
	FirstBad string  `json:"first_bad"`
	Name     string  `json:"name"`
	LastGood string  `json:"last_good"`
	Trials   []Trial `json:"trials"`
}

// Search takes at least two steps, oldest first. It tries both ends before it
// trusts them, since a mistyped command would otherwise blame the second step.
func Search(steps []client.Step, run func(client.Step) (status int, err error)) (result Result, err error) {
	try := func(i int) (Trial, error) {
		status, err := run(steps[i])
		trial := Trial{steps[i].Ref, status, VerdictOf(status)}
		result.Trials = append(result.Trials, trial)
		return trial, err
	}
	good, bad := 0, len(steps)-1
	if err := checkEnds(try, bad); err != nil {
		return result, err
	}
	skipped := map[int]bool{}
	for bad-good > 1 {
		i, found := nearestMiddle(good, bad, skipped)
		if !found {
			return result, fault.Other.Errorf("the first bad snapshot is one of the %d from %s to %s, and the command skipped all but the last; compare them with \"loam diff\"",
				bad-good, steps[good+1].Ref, steps[bad].Ref)
		}
		switch trial, err := try(i); {
		case err != nil:
			return result, err
		case trial.Verdict == Good:
			good = i
		case trial.Verdict == Bad:
			bad = i
		default:
			skipped[i] = true
		}
	}
	result.FirstBad, result.Name, result.LastGood = steps[bad].Ref, steps[bad].Name, steps[good].Ref
	return result, nil
}

func checkEnds(try func(int) (Trial, error), last int) error {
	good, err := try(0)
	if err != nil {
		return err
	}
	if good.Verdict == Bad {
		return fault.Other.Errorf("the command exits with %d on %s, which should be good; check the command, or give an earlier snapshot", good.Status, good.Ref)
	}
	switch bad, err := try(last); {
	case err != nil:
		return err
	case bad.Verdict == Good:
		return fault.Other.Errorf("the command succeeds on %s, which should be bad; check the command, or give a later snapshot", bad.Ref)
	case bad.Verdict == Skipped && good.Verdict == Skipped:
		return fault.Other.Errorf("both ends exit with %d, as they would if a container could not start; check the command and the image", statusSkip)
	}
	return nil
}

func nearestMiddle(good, bad int, skipped map[int]bool) (int, bool) {
	for below, above := (good+bad)/2, (good+bad)/2+1; below > good || above < bad; below, above = below-1, above+1 {
		for _, i := range []int{below, above} {
			if good < i && i < bad && !skipped[i] {
				return i, true
			}
		}
	}
	return 0, false
}
