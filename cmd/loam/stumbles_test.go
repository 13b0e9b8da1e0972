package main

import (
	"strings"
	"testing"
)

func TestAWrongTurnNamesTheRightOne(t *testing.T) {
	for _, test := range []struct {
		line string
		code int
		want string
	}{
		{"create demo", 7, `start one with "loam daemon --detach"`},
		{"list --home /none/other", 7, `start one with "loam daemon --detach --home /none/other"`},
		{"--socket /none/a;b drive create data", 7, `start one with "loam daemon --detach --socket '/none/a;b'"`},
		{"daemon stop", 7, "there is nothing to stop"},
		{"daemon start", 2, `did you mean "loam daemon --detach"?`},
		{"delete demo", 2, `did you mean "loam rm"?`},
		{"snapshots demo", 2, `did you mean "loam log"?`},
		{"artifact delete demo", 2, `unknown command "delete"; see`},
		{"restore demo v1", 2, "(example: loam restore demo@"},
		{"promote demo:/outputs/a", 2, "(example: loam promote demo /outputs/"},
		{"run demo ls", 2, "(example: loam run demo -- "},
		{"unmount /mnt/demo", 2, "takes a sandbox's name, not the directory"},
	} {
		if code, _, stderr := try(t, strings.Fields(test.line)...); code != test.code || !strings.Contains(stderr, test.want) {
			t.Errorf("%s: exit %d, stderr %q, want exit %d and %q", test.line, code, stderr, test.code, test.want)
		}
	}
}

func TestCountsAgreeWithTheirNouns(t *testing.T) {
	got := strings.Join([]string{counted(1, "entry"), counted(2, "entry"), counted(0, "key")}, ", ")
	if want := "1 entry, 2 entries, 0 keys"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
