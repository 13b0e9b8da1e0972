package policy

import (
	"errors"
	"strings"
	"testing"

	"github.com/loamfs/loam/internal/alloctest"
	"github.com/loamfs/loam/internal/fault"
)

func TestTypesMatchWhateverTheirCaseAndParameters(t *testing.T) {
	rules := mustLoad(t, "[promote]\ntypes = [' Application/PDF', 'text/*']").Promote
	for mediaType, want := range map[string]bool{"application/pdf": true, "APPLICATION/pdf ; x=y": true, "text/csv; charset=utf-8": true, "application/pdfx": false, "textual/plain": false} {
		wantEqual(t, rules.AllowsType(mediaType), want)
	}
}

func TestMistakesAboutPromotion(t *testing.T) {
	for line, fragment := range map[string]string{
		"types = []":            "types is empty",
		"types = ['pdf']":       "not a MIME type",
		"types = ['*/*']":       "not a MIME type",
		"validator = '/bin/x'":  "write a list",
		"validator = ['check']": "not an absolute path",
		"validator_timeout = 0": "no time",
		"max_size = 0":          "above zero",
	} {
		_, err := Parse("policy.toml", []byte("[promote]\n"+line))
		wantRefusal(t, err, fault.Usage, "policy.toml:2: ")
		wantRefusal(t, err, fault.Usage, fragment)
	}
	_, err := ParseManifest("m", []byte("[[entry]]\npath = '/workspace/a'\ncontent = ''\nversion = 1"))
	wantRefusal(t, err, fault.Usage, "version applies only to artifact")
}

func FuzzPolicy(f *testing.F) {
	f.Add(sample(f, "policy.toml"))
	f.Fuzz(func(t *testing.T, content string) {
		alloctest.Bound(t, len(content), func() {
			if _, err := Parse("p", []byte(content)); err != nil && (!errors.Is(err, fault.Usage) || strings.Contains(err.Error(), "\n")) {
				t.Fatalf("%q", err)
			}
		})
	})
}
