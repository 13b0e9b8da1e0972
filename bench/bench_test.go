package main

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestChoosingAStepBringsWhatItNeeds(t *testing.T) {
	var o options
	if err := o.choose("idle, remove-tree"); err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, s := range o.sections {
		got = append(got, s.name)
	}
	for _, s := range o.steps {
		got = append(got, s.name)
	}
	if want := []string{"everyday", "idle", "untar", "copy-tree", "remove-tree"}; !slices.Equal(got, want) {
		t.Errorf("chose %v, want %v", got, want)
	}
	if o.choose("untr") == nil {
		t.Error("an unknown name was accepted")
	}
}

func TestStatistics(t *testing.T) {
	s := samples{8, 1, 4, 2}
	got := []string{times(s.median()), times(s.percentile(75)), times(s.percentile(99)), times(s.geometricMean())}
	if want := []string{"3.00×", "4.00×", "8.00×", "2.83×"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestReadsNoticeAStaleBlock(t *testing.T) {
	ctx, path := t.Context(), filepath.Join(t.TempDir(), "file")
	old, err := newNoise(2 * mib)
	if err != nil {
		t.Fatal(err)
	}
	if err := old.create(ctx, path); err != nil {
		t.Fatal(err)
	}
	current := old.clone()
	if _, err := current.rewriteBlocks(ctx, path, []int64{300}); err != nil {
		t.Fatal(err)
	}
	if _, err := current.readBlocks(ctx, path, os.O_RDONLY, current.everyBlock()); err != nil {
		t.Error(err)
	}
	if _, err := old.readBlocks(ctx, path, os.O_RDONLY, old.everyBlock()); err == nil {
		t.Error("a changed block passed the check")
	}
}

func TestProcIsUnderstood(t *testing.T) {
	if busy, err := machineCPU(); err != nil || busy <= 0 {
		t.Errorf("the machine's CPU time is %v, %v", busy, err)
	}
	members, err := family(os.Getppid())
	if err != nil || !slices.ContainsFunc(members, func(p process) bool { return p.pid == os.Getpid() }) {
		t.Errorf("the family of the test's parent is %v, %v", members, err)
	}
	if memory(members, residentPeak) < mib {
		t.Error("that family has used no memory")
	}
}
