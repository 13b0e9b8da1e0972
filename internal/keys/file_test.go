package keys

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/loamfs/loam/internal/fault"
)

func TestAKeyFileMeansTheSameHoweverItWasSaved(t *testing.T) {
	path := filepath.Join(t.TempDir(), "key")
	if err := GenerateFile(path); err != nil {
		t.Fatal(err)
	}
	if mode := must(os.Stat(path)).Mode(); mode != 0o600 {
		t.Errorf("its mode is %v", mode)
	}
	want, secret := must(ReadFile(path)).Blind(), strings.TrimSpace(string(must(os.ReadFile(path))))
	save := func(content string) {
		if err := errors.Join(os.WriteFile(path, []byte(content), 0o600), GenerateFile(path)); err != nil {
			t.Fatal(err)
		}
	}
	for _, content := range []string{secret, secret + "\r\n", "\uFEFF " + secret + "\n\n"} {
		if save(content); must(ReadFile(path)).Blind() != want {
			t.Errorf("%q is another key", content)
		}
	}
	for _, content := range []string{"", "password\n", strings.Repeat(" ", 64), strings.Repeat("x", maxKeyFile+1)} {
		save(content)
		if _, err := ReadFile(path); !errors.Is(err, fault.Usage) {
			t.Errorf("%.20q: %v", content, err)
		}
	}
}
