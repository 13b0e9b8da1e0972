package policy

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

func TestTheManualsExamplesAreAccepted(t *testing.T) {
	manual, err := os.ReadFile("../../docs/policy.md")
	if err != nil {
		t.Fatal(err)
	}
	examples := regexp.MustCompile("(?s)```toml\n(.*?)```").FindAllStringSubmatch(string(manual), -1)
	if len(examples) == 0 {
		t.Fatal("the manual has no examples")
	}
	for _, example := range examples {
		if strings.Contains(example[1], "[[entry]]") {
			_, err = ParseManifest("example", []byte(example[1]))
		} else {
			_, err = Parse("example", []byte(example[1]))
		}
		if err != nil {
			t.Errorf("%v in\n%s", err, example[1])
		}
	}
}
