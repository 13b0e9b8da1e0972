package merge

import (
	"testing"

	"github.com/loamfs/loam/internal/alloctest"
)

func FuzzPackedRefs(f *testing.F) {
	f.Add("# pack-refs with: peeled\nabc refs/tags/v1\n^def")
	f.Fuzz(func(t *testing.T, text string) {
		alloctest.Bound(t, len(text), func() {
			if parsePackedRefs(text + "\n123 refs/heads/main\n")["refs/heads/main"] != "123" {
				t.Fatal("the text hides the ref after it")
			}
		})
	})
}
