package crashtest

import (
	"archive/tar"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"syscall"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/store"
)

// An operation acts on the store and on the model of one sandbox.
type operation func(r *run, name string, b *box) error

var operations = map[string]operation{
	"write": (*run).write, "append": (*run).appendMany, "rename": (*run).rename, "unlink": (*run).unlink,
	"fsync": (*run).fsync, "seal": (*run).seal, "snapshot": (*run).snapshot, "fork": (*run).fork,
	"restore": (*run).restore, "promote": (*run).promote, "forget": (*run).removeSnapshot,
	"remove": (*run).remove, "gc": (*run).collect, "import": (*run).importFile, "merge": (*run).merge, "turn": (*run).turn,
	"automatic": (*run).automaticSnapshot, "approve": (*run).approve, "expire": (*run).expire, "revive": (*run).revive,
}

func (r *run) newName(prefix string) string {
	r.names++
	return fmt.Sprint(prefix, r.names)
}

// pick returns one of the keys that qualify, or "".
func pick[T any](r *run, from map[string]T, qualifies func(T) bool) string {
	keys := slices.DeleteFunc(slices.Sorted(maps.Keys(from)), func(key string) bool { return !qualifies(from[key]) })
	if len(keys) == 0 {
		return ""
	}
	return keys[r.random.IntN(len(keys))]
}

func (r *run) anyFile(b *box) string { return pick(r, b.now(), func(string) bool { return true }) }

func (r *run) anySnapshot(b *box) string {
	return pick(r, b.snapshots, func(s *saved) bool { return s.presence == present })
}

func (r *run) fileName() string { return fmt.Sprint("file", r.random.IntN(5)) }

func inRoot(file string) store.Place { return store.Place{Dir: store.Root, Name: file} }

// change makes one atomic change to a volume, and to the model if it succeeds.
func (r *run) change(name string, b *box, act func(*store.Volume) error, model func(files)) error {
	h, err := r.history(name)
	if err == nil {
		err = act(h.Volume(workspace))
	}
	if err == nil {
		next := maps.Clone(b.now())
		model(next)
		b.passed = append(b.passed, next)
	}
	return err
}

// writeAt has few different contents, so that deduplication meets chunks that gc has found dead.
func (r *run) writeAt(name string, b *box, file string, offset, length int) error {
	return r.writeData(name, b, file, offset, contents[r.random.IntN(len(contents))][:length])
}

func (r *run) writeData(name string, b *box, file string, offset int, data []byte) error {
	if _, exists := b.now()[file]; !exists {
		err := r.change(name, b, func(v *store.Volume) error {
			_, err := v.Create(store.Request{}, inRoot(file), store.NewInode{Mode: syscall.S_IFREG | 0o644})
			return err
		}, func(f files) { f[file] = "" })
		if err != nil {
			return err
		}
	}
	return r.change(name, b, func(v *store.Volume) error {
		a, err := v.Resolve(file, false)
		if err != nil {
			return err
		}
		return v.Write(store.Request{}, a.Ino, int64(offset), data, 0)
	}, func(f files) {
		f[file] = f[file][:offset] + string(data) + f[file][min(offset+len(data), len(f[file])):]
	})
}

func (r *run) write(name string, b *box) error {
	file := r.fileName()
	offset := r.random.IntN(2) * r.random.IntN(len(b.now()[file])+1)
	return r.writeAt(name, b, file, offset, []int{10, 900, 5000, contentBytes}[r.random.IntN(4)])
}

// appendMany is enough small records for the journal to stage them.
func (r *run) appendMany(name string, b *box) (err error) {
	file := r.fileName()
	for i := 0; i < 40 && err == nil; i++ {
		err = r.writeAt(name, b, file, len(b.now()[file]), 30)
	}
	return err
}

func (r *run) rename(name string, b *box) error {
	from, to := r.anyFile(b), r.fileName()
	if from == "" || from == to {
		return nil
	}
	return r.change(name, b, func(v *store.Volume) error { return v.Rename(store.Request{}, inRoot(from), inRoot(to), 0) },
		func(f files) {
			f[to] = f[from]
			delete(f, from)
		})
}

func (r *run) unlink(name string, b *box) error {
	return r.unlinkFile(name, b, r.anyFile(b))
}

func (r *run) unlinkFile(name string, b *box, file string) error {
	if _, exists := b.now()[file]; !exists {
		return nil
	}
	return r.change(name, b, func(v *store.Volume) error { return v.Unlink(store.Request{}, inRoot(file)) }, func(f files) { delete(f, file) })
}

func (b *box) durableUnless(err error) error {
	if err == nil {
		b.noteDurable()
	}
	return err
}

func (r *run) fsync(name string, b *box) error {
	h, err := r.history(name)
	if err != nil {
		return err
	}
	return b.durableUnless(h.Volume(workspace).Sync())
}

func (r *run) seal(name string, _ *box) error {
	r.release(name)
	return nil
}

func (r *run) snapshot(name string, b *box) error {
	snapshotName := r.newName("s")
	_, err := r.Snapshot(r.t.Context(), client.SnapshotRequest{Ref: name, Name: snapshotName})
	b.snapshots[snapshotName] = &saved{after(err, present), b.now()}
	return b.durableUnless(err)
}

func (r *run) create() error {
	name := r.newName("box")
	_, err := r.Create(r.t.Context(), client.OpenRequest{Sandbox: name})
	r.boxes[name] = newBox(after(err, present), files{})
	return err
}

func (r *run) fork(name string, b *box) error {
	request := client.ForkRequest{Ref: name, Name: r.newName("box")}
	if r.random.IntN(4) == 0 {
		request.User = r.newName("user") // Makes a key, and copies the data under it.
	}
	return r.forkAs(request, b)
}

func (r *run) forkAs(request client.ForkRequest, b *box) error {
	forked, err := r.Fork(r.t.Context(), request)
	fork := newBox(after(err, present), b.now())
	if _, id, known := strings.Cut(forked.From, "@"); known {
		b.snapshots[id] = cmp.Or(b.snapshots[id], &saved{present, b.now()})
		fork.origin = b.snapshots[id]
	}
	r.boxes[request.Name] = fork
	return b.durableUnless(err)
}

func (r *run) restore(name string, b *box) error {
	target := r.anySnapshot(b)
	if target == "" {
		return nil
	}
	_, err := r.Restore(r.t.Context(), client.RestoreRequest{Ref: name + "@" + target})
	return b.rewritten(b.snapshots[target].files, err)
}

// rewritten records the answer to a request that changes the state all at once, and durably.
func (b *box) rewritten(target files, err error) error {
	if err != nil {
		b.attempted = append(b.attempted, target)
		return err
	}
	b.passed = []files{target}
	return nil
}

// put imports one file into a route, and returns its content.
func (r *run) put(name, route, file string) (string, error) {
	content := contents[r.random.IntN(len(contents))]
	var archive bytes.Buffer
	out := tar.NewWriter(&archive)
	err := out.WriteHeader(&tar.Header{Name: file, Mode: 0o644, Size: int64(len(content))})
	if _, writeErr := out.Write(content); errors.Join(err, writeErr, out.Close()) != nil {
		r.fatalf("cannot make an archive")
	}
	_, err = r.Import(r.t.Context(), client.ImportRequest{Ref: name, Path: route, Archive: &archive})
	return string(content), err
}

func (r *run) importFile(name string, b *box) (err error) {
	file, target := r.fileName(), maps.Clone(b.now())
	target[file], err = r.put(name, workspace, file)
	return b.rewritten(target, err)
}

// merge brings back what a new fork wrote.
func (r *run) merge(name string, b *box) error {
	side := r.newName("box")
	if err := r.forkAs(client.ForkRequest{Ref: name, Name: side}, b); err != nil {
		return err
	}
	if err := r.write(side, r.boxes[side]); err != nil {
		return err
	}
	_, err := r.Merge(r.t.Context(), client.MergeRequest{Source: side, Target: name})
	return b.rewritten(r.boxes[side].now(), err)
}

func (r *run) turn(name string, b *box) error {
	output := r.newName("output")
	content, err := r.put(name, "/outputs", output)
	if err != nil {
		return err
	}
	if _, err = r.Turn(r.t.Context(), client.TurnRequest{Sandbox: name}); err == nil {
		r.artifacts[client.ArtifactRef{Sandbox: name, Name: output, Version: 1}] = &version{presence: present, content: content}
	}
	return b.durableUnless(err)
}

func (r *run) promote(name string, b *box) error {
	file := r.anyFile(b)
	if file == "" {
		return nil
	}
	made, err := r.Promote(r.t.Context(), client.PromoteRequest{Sandbox: name, Path: workspace + "/" + file, Name: "report"})
	if err != nil {
		return err
	}
	ref := client.ArtifactRef{Sandbox: name, Name: made.Name, Version: made.Version}
	if _, taken := r.artifacts[ref]; taken {
		r.fatalf("artifact %v was acknowledged twice", ref)
	}
	r.artifacts[ref] = &version{presence: present, content: b.now()[file]}
	return nil
}

func (r *run) removeSnapshot(name string, b *box) error {
	target := r.anySnapshot(b)
	if target == "" {
		return nil
	}
	_, err := r.Remove(r.t.Context(), client.RemoveRequest{Ref: name + "@" + target})
	b.snapshots[target].presence = after(err, absent)
	return err
}

func (r *run) remove(name string, b *box) error {
	r.release(name)
	_, err := r.Remove(r.t.Context(), client.RemoveRequest{Ref: name})
	b.presence = after(err, absent)
	return err
}

func (r *run) collect(string, *box) error {
	_, err := r.Collect(r.t.Context(), client.CollectRequest{})
	return err
}

// step runs an operation on any sandbox that there surely is, or makes one.
func (r *run) step(operationName string) error {
	name := pick(r, r.boxes, func(b *box) bool { return b.presence == present })
	var err error
	if name == "" {
		operationName, err = "create", r.create()
	} else {
		err = operations[operationName](r, name, r.boxes[name])
	}
	r.logf("%s %s: %v", operationName, name, err)
	if errors.Is(err, client.Damaged) && !r.stopped() {
		r.fatalf("a failed call was taken for damage")
	}
	return err
}
