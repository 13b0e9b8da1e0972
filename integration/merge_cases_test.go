package integration

import (
	"cmp"
	"testing"

	"github.com/loamfs/loam/client"
)

// A mergeCase is bash scripts. All but base start from what base made.
type mergeCase struct {
	base, one, other string
	// conflicts has "PATH REASON" for each. Preferring a side must then give that side's tree.
	conflicts []string
	// merged makes the result of a clean merge. The default is one side's script and then the other's.
	merged string
}

const (
	aText     = `seq 20 >f; `
	aDatabase = `sqlite3 db 'pragma journal_mode=wal; create table t(x)' >/dev/null; `
)

var mergeCases = map[string]mergeCase{
	"different files":         {base: `echo a >a; echo b >b; echo c >c`, one: `echo A >a; mkdir -p new/empty; mkfifo new/fifo`, other: `echo B >b; rm c`},
	"different lines":         {base: aText, one: `sed -i 2d f`, other: `sed -i s/19/x/ f`},
	"the same line":           {base: aText, one: `sed -i s/19/x/ f`, other: `sed -i s/19/y/ f`, conflicts: []string{"f text"}},
	"the same edit":           {base: aText + `touch g`, one: `echo 21 >>f; rm g; echo n >n`, other: `echo 21 >>f; rm g; echo n >n`, merged: `echo 21 >>f; rm g; echo n >n`},
	"added twice":             {one: `echo a >f`, other: `echo b >f`, conflicts: []string{"f text"}},
	"CRLF":                    {base: `printf 'a\r\nb\nc\r\n' >f`, one: `sed -i s/a/A/ f`, other: `printf 'd\r\n' >>f`},
	"no last newline":         {base: `printf 'a\nb\nc' >f`, one: `sed -i s/a/A/ f`, other: `printf d >>f`},
	"edit against delete":     {base: aText, one: `echo 21 >>f`, other: `rm f`, conflicts: []string{"f deleted"}},
	"touch against delete":    {base: aText, one: `touch -d 2001-01-01 f`, other: `rm f`},
	"edit in a deleted tree":  {base: `mkdir -p d/e; echo f >d/e/f`, one: `echo more >>d/e/f`, other: `rm -r d`, conflicts: []string{"d/e/f deleted"}},
	"new in a deleted tree":   {base: `mkdir -p d/e; touch d/e/old`, one: `touch d/e/new`, other: `rm -r d`, merged: `mv d/e/old d/e/new`},
	"rename against edit":     {base: aText, one: `echo 21 >>f`, other: `mkdir d; mv f d/g`},
	"both edit, one renames":  {base: aText, one: `echo 21 >>f`, other: `sed 1d f >g; rm f`},
	"directory moved":         {base: `mkdir d; seq 20 >d/f; echo g >d/g`, one: `echo 21 >>d/f`, other: `mv d e`},
	"renamed alike":           {base: aText, one: `mv f g; echo 21 >>g`, other: `mv f g; sed -i 1d g`, merged: `rm f; seq 2 21 >g`},
	"renamed apart":           {base: aText, one: `mv f g`, other: `mv f h`, conflicts: []string{"f renamed"}},
	"rename against delete":   {base: aText, one: `mv f g`, other: `rm f`, conflicts: []string{"f deleted"}},
	"file against directory":  {one: `echo file >x`, other: `mkdir x; echo inside >x/f`, conflicts: []string{"x type"}},
	"directory became a file": {base: `mkdir x; echo f >x/f`, one: `rm -r x; echo file >x`, other: `echo more >>x/f`, conflicts: []string{"x type"}},
	"file became a directory": {base: `echo file >x`, one: `rm x; mkdir x; touch x/f`, other: `echo more >>x`, conflicts: []string{"x type"}},
	"kinds swapped":           {base: `mkdir d; touch d/f; echo x >x`, one: `rm -r d x; echo d >d; mkdir x`, other: `touch other`},
	"mode against edit":       {base: aText, one: `chmod 755 f; chown 12:34 f`, other: `echo 21 >>f`},
	"two modes":               {base: aText, one: `chmod 755 f`, other: `chmod 600 f`, conflicts: []string{"f attributes"}},
	"mode against delete":     {base: aText, one: `chmod 755 f`, other: `rm f`, conflicts: []string{"f deleted"}},
	"mode of a directory":     {base: `mkdir d`, one: `chmod 700 d`, other: `touch d/f`},
	"xattr against edit":      {base: aText, one: `python3 -c 'import os; os.setxattr("f", "user.a", b"1")'`, other: `echo 21 >>f`},
	"link retargeted":         {base: `ln -s a l; ln -s a gone`, one: `ln -sfn /etc l`, other: `rm gone; ln -s nowhere new`},
	"link retargeted twice":   {base: `ln -s a l`, one: `ln -sfn b l`, other: `ln -sfn c l`, conflicts: []string{"l content"}},
	"link against edit":       {base: aText, one: `ln -sf elsewhere f`, other: `echo 21 >>f`, conflicts: []string{"f type"}},
	"link against directory":  {base: `mkdir d real`, one: `rmdir d; ln -s real d`, other: `echo f >d/f`, conflicts: []string{"d type"}},
	"new hard links":          {one: `echo a >a; mkdir d; ln a d/b`, other: `echo c >c`},
	"hard link against edit":  {base: aText, one: `ln f g`, other: `echo 21 >>f`},
	"hard link edited twice":  {base: aText + `ln f g`, one: `printf X 1<>f`, other: `echo 21 >>g`},
	"links made by both":      {base: aText, one: `ln f g; echo 21 >>f`, other: `ln f h; printf X 1<>f`},
	"linked file renamed":     {base: aText + `ln f g`, one: `echo 21 >>f`, other: `mv g h`},
	"hard link broken":        {base: aText + `ln f g`, one: `sed -i 1d f`, other: `touch other`},
	"binary on one side":      {base: `printf 'a\0\nb\nc\n' >f`, one: `echo d >>f`, other: `chmod 600 f`},
	"binary renamed":          {base: `printf 'a\0\nb\nc\n' >f`, one: `echo d >>f`, other: `mv f g`},
	"binary on both sides":    {base: `printf 'a\0\nb\nc\n' >f`, one: `echo d >>f`, other: `sed -i s/a/A/ f`, conflicts: []string{"f content"}},
	"too many lines":          {base: `seq 500001 >f`, one: `echo x >>f`, other: `sed -i 1d f`, conflicts: []string{"f content"}},
	"any bytes in a name":     {base: `seq 20 >$'\xff\e[2J\n'`, one: `echo 21 >>$'\xff\e[2J\n'`, other: `mv $'\xff\e[2J\n' $'\xfe'`},

	"unit on one side":   {base: `mkdir -p app/node_modules/{a,b}; touch app/node_modules/{a,b}/f`, one: `rm -r app/node_modules/a; echo x >app/node_modules/c`, other: `touch app/f`},
	"node_modules":       {base: `mkdir -p app/node_modules`, one: `touch app/node_modules/a`, other: `touch app/node_modules/b`, conflicts: []string{"app/node_modules unit"}},
	".venv made twice":   {one: `mkdir .venv; touch .venv/a`, other: `mkdir .venv; touch .venv/b`, conflicts: []string{".venv unit"}},
	"unit changed alike": {base: `mkdir .venv`, one: `echo a >.venv/a`, other: `echo a >.venv/a`},
	"unit deleted":       {base: `mkdir -p app/.venv`, one: `rm -r app`, other: `touch app/.venv/a`, conflicts: []string{"app/.venv unit"}},
	"unit of the policy": {base: `mkdir x.cache`, one: `touch x.cache/a`, other: `touch x.cache/b`, conflicts: []string{"x.cache unit"}},
	"database and -wal":  {base: aDatabase, one: `sqlite3 db 'insert into t values(1)'`, other: `echo log >db-wal; echo index >db-shm`, conflicts: []string{"db unit"}},
	"two sidecars":       {base: aDatabase, one: `echo undo >db-journal`, other: `echo index >db-shm`, conflicts: []string{"db unit"}},
	"database alone":     {base: aDatabase + `echo log >db-wal`, one: `rm db-wal; echo undo >db-journal`, other: `touch other`},
	"not a database":     {base: `echo a >work`, one: `echo b >work`, other: `echo c >work-journal`},
}

// Each case is merged both ways, since the sides must not matter.
func TestMergeCases(t *testing.T) {
	w := newTwins(startWithPolicy(t, "[merge]\nunits = ['*.cache']"))
	for name, c := range mergeCases {
		t.Run(name, func(t *testing.T) {
			for _, sides := range [][2]string{{c.one, c.other}, {c.other, c.one}} {
				w.diverge(t, c.base, sides[0], sides[1])
				if c.conflicts != nil {
					w.wantConflicts(t, c.conflicts)
					continue
				}
				native := t.TempDir()
				shell(t, native, c.base+"\n"+cmp.Or(c.merged, c.one+"\n"+c.other))
				w.wantMerge(t, "", survey(t, native, withoutTimes))
			}
		})
	}
}

// wantConflicts checks that a merge lists them and changes nothing, and that either side can win.
func (w twins) wantConflicts(t *testing.T, conflicts []string) {
	t.Helper()
	before := survey(t, w.target, withTimes)
	merged := w.merge(t, client.MergeRequest{})
	var got []string
	for i, conflict := range merged.Details {
		wantEqual(t, "path of the conflict", merged.Conflicts[i], conflict.Path)
		got = append(got, conflict.Path[len("/workspace/"):]+" "+conflict.Reason)
	}
	wantEqual(t, "conflicts", got, conflicts)
	wantEqual(t, "the target after a conflict", survey(t, w.target, withTimes), before)
	w.wantMerge(t, "source", survey(t, w.source, withoutTimes))
	w.wantMerge(t, "target", survey(t, w.target, withoutTimes))
}

// wantMerge checks a merge's result, that another brings nothing, and that undo takes it back.
func (w twins) wantMerge(t *testing.T, prefer string, want map[string]string) {
	t.Helper()
	before := survey(t, w.target, withTimes)
	merged := w.merge(t, client.MergeRequest{Prefer: prefer})
	wantEqual(t, "conflicts", merged.Conflicts, nil)
	wantEqual(t, "the target, preferring "+cmp.Or(prefer, "neither"), survey(t, w.target, withoutTimes), want)
	again := w.merge(t, client.MergeRequest{DryRun: true})
	wantEqual(t, "changes and conflicts of a second merge", len(again.Changes)+len(again.Details), 0)
	w.restore(t, merged.Undo, "")
	wantEqual(t, "the target after undo", survey(t, w.target, withTimes), before)
}
