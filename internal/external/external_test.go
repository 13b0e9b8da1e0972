package external

import (
	"bytes"
	"cmp"
	"encoding/xml"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	gocmp "github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/loamfs/loam/internal/objects"
)

// bucket answers as S3 does for keys that MinIO refuses to store. Every object holds content.
type bucket struct {
	keys    []string // In order.
	page    int      // The most that a listing returns, if it is below what was asked.
	content []byte
	// careless makes it ignore If-Match, and serve another version.
	careless bool

	lists, gets, sent atomic.Int64
}

func (b *bucket) ServeHTTP(out http.ResponseWriter, request *http.Request) {
	query := request.URL.Query()
	if !query.Has("list-type") {
		b.gets.Add(1)
		var first, last int64 = 0, int64(len(b.content)) - 1
		_, _ = fmt.Sscanf(request.Header.Get("Range"), "bytes=%d-%d", &first, &last)
		b.sent.Add(last + 1 - first)
		if out.Header().Set("ETag", `"1"`); b.careless {
			request.Header.Del("If-Match")
			out.Header().Set("ETag", `"2"`)
		}
		http.ServeContent(out, request, "", time.Time{}, bytes.NewReader(b.content))
		return
	}
	b.lists.Add(1)
	type object struct {
		Key, ETag string
		Size      int
	}
	type common struct{ Prefix string }
	reply := struct {
		XMLName                             xml.Name `xml:"ListBucketResult"`
		EncodingType, NextContinuationToken string
		IsTruncated                         bool
		Contents                            []object
		CommonPrefixes                      []common
	}{EncodingType: "url"}
	prefix, after := query.Get("prefix"), query.Get("start-after")
	room, _ := strconv.Atoi(query.Get("max-keys"))
	room = min(room, cmp.Or(b.page, room))
	at, _ := slices.BinarySearch(b.keys, max(prefix, after+"\x00"))
	if token := query.Get("continuation-token"); token != "" {
		at, _ = strconv.Atoi(token)
	}
	for last := ""; at < len(b.keys) && strings.HasPrefix(b.keys[at], prefix); at++ {
		name, _, isDir := strings.Cut(b.keys[at][len(prefix):], "/")
		if isDir && prefix+name+"/" == last {
			continue
		}
		if room--; room < 0 {
			reply.IsTruncated, reply.NextContinuationToken = true, strconv.Itoa(at)
			break
		}
		if isDir {
			last = prefix + name + "/"
			reply.CommonPrefixes = append(reply.CommonPrefixes, common{url.QueryEscape(last)})
		} else {
			reply.Contents = append(reply.Contents, object{url.QueryEscape(b.keys[at]), `"1"`, len(b.content)})
		}
	}
	_ = xml.NewEncoder(out).Encode(reply)
}

func serve(t *testing.T, handler http.Handler) *Tree {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	access := objects.Access{EndpointURL: server.URL, AccessKeyID: "made", SecretAccessKey: "up"}
	return New("s3://bucket/p/", objects.Login{Access: access}, slog.New(slog.DiscardHandler))
}

// listAll reads a directory, step entries at a time. With forgetful it has a new listing for each step, as after a takeover.
func listAll(t *testing.T, tree *Tree, dir string, step int, forgetful bool) (keys []string, err error) {
	for listing, after := tree.List(dir), ""; ; after = keys[len(keys)-1] {
		if forgetful {
			listing = tree.List(dir)
		}
		entries, err := listing.After(t.Context(), after)
		if len(entries) == 0 {
			return keys, err
		}
		for _, entry := range entries[:min(step, len(entries))] {
			keys = append(keys, entry.Key)
		}
	}
}

func TestListingsAndLookupsAgreeOnAnyKeys(t *testing.T) {
	b := &bucket{}
	tree := serve(t, b)
	good, bad := []string{"a", "a.txt", "a b+%\x01", "a-", "b", strings.Repeat("n", MaxName)}, []string{"", ".", "..", "nul\x00", strings.Repeat("n", MaxName+1)}
	rapid.Check(t, func(r *rapid.T) {
		b.keys, b.page = []string{"p", "p/", "q/outside"}, rapid.IntRange(1, 5).Draw(r, "page")
		for _, names := range rapid.SliceOfN(rapid.SliceOfN(rapid.SampledFrom(slices.Concat(good, bad)), 1, 3), 0, 20).Draw(r, "keys") {
			b.keys = append(b.keys, "p/"+strings.Join(names, "/"))
		}
		slices.Sort(b.keys)
		b.keys = slices.Compact(b.keys)
		dir := rapid.SampledFrom([]string{"", "", "a/"}).Draw(r, "dir")
		var want []string
		for _, name := range good {
			entry, err := tree.Lookup(t.Context(), dir, name)
			key := dir + name
			if slices.ContainsFunc(b.keys, func(other string) bool { return strings.HasPrefix(other, "p/"+key+"/") }) {
				key += "/"
			} else if !slices.Contains(b.keys, "p/"+key) {
				if !errors.Is(err, syscall.ENOENT) {
					r.Fatalf("the lookup of the absent %q gave %+v, %v", key, entry, err)
				}
				continue
			}
			if want = append(want, key); err != nil || entry.Key != key {
				r.Fatalf("the lookup of %q gave %+v, %v", key, entry, err)
			}
		}
		slices.Sort(want)
		got, err := listAll(t, tree, dir, rapid.IntRange(1, 3).Draw(r, "step"), rapid.Bool().Draw(r, "forgetful"))
		if diff := gocmp.Diff(want, got); err != nil || diff != "" {
			r.Fatalf("the listing: %v (-want +got):\n%s", err, diff)
		}
	})
}

func TestAHugeDirectoryIsReadByThePage(t *testing.T) {
	const files = 100_000
	b := &bucket{}
	for i := range files {
		b.keys = append(b.keys, fmt.Sprintf("p/%06d", i))
	}
	tree := serve(t, b)
	if _, err := tree.Lookup(t.Context(), "", "054321"); err != nil || b.lists.Load() > 2 {
		t.Errorf("a lookup took %d requests: %v", b.lists.Load(), err)
	}
	b.lists.Store(0)
	if keys, err := listAll(t, tree, "", 25, false); len(keys) != files || b.lists.Load() > 2*files/objects.MaxPage {
		t.Errorf("listed %d keys in %d requests: %v", len(keys), b.lists.Load(), err)
	}
}

func TestABadListingIsAnError(t *testing.T) {
	for reply, want := range map[string]string{
		"<IsTruncated>true</IsTruncated>":                                                 "does not advance",
		"<IsTruncated>true</IsTruncated><NextContinuationToken>x</NextContinuationToken>": "does not advance",
		"<Name>bucket</Name><Contents><Key>elsewhere</Key></Contents>":                    "foreign key",
		"<Name>bucket</Name>": "has no objects",
		"<h1>Welcome</h1>":    "not a listing",
	} {
		tree := serve(t, http.HandlerFunc(func(out http.ResponseWriter, _ *http.Request) {
			fmt.Fprint(out, "<ListBucketResult>"+reply+"</ListBucketResult>")
		}))
		if _, err := listAll(t, tree, "", 1, false); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", reply, err, want)
		}
	}
}

func TestAStoreThatIgnoresIfMatchMixesNoVersions(t *testing.T) {
	file := serve(t, &bucket{content: []byte("new"), careless: true}).Open(objects.Item{Key: "a", ETag: `"1"`, Size: 3})
	defer file.Close()
	if _, err := file.ReadAt(t.Context(), make([]byte, 2), 1); !errors.Is(err, objects.ErrChanged) {
		t.Errorf("got %v", err)
	}
}

func TestReadsFetchLittleMoreThanTheyNeed(t *testing.T) {
	const size, piece = 40<<20 + 123, 128 << 10
	b := &bucket{content: make([]byte, size)}
	_, _ = rand.NewChaCha8([32]byte{}).Read(b.content)
	tree, random := serve(t, b), rand.New(rand.NewPCG(1, 2))
	var inOrder []int64
	for offset := int64(0); offset < size; offset += piece {
		inOrder = append(inOrder, offset)
	}
	shuffled := func(window int) []int64 {
		offsets := slices.Clone(inOrder)
		for part := range slices.Chunk(offsets, window) {
			random.Shuffle(len(part), func(i, j int) { part[i], part[j] = part[j], part[i] })
		}
		return offsets
	}
	for name, pattern := range map[string]struct {
		offsets     []int64
		gets, bytes int64
	}{
		"in order":        {inOrder, 16, size},
		"nearly in order": {shuffled(32), 45, size + size/8},
		"at random":       {shuffled(len(inOrder))[:50], 51, 52 * piece},
	} {
		b.gets.Store(0)
		b.sent.Store(0)
		file := tree.Open(objects.Item{Key: "a", ETag: `"1"`, Size: size})
		if err := file.Check(t.Context()); err != nil {
			t.Fatal(err)
		}
		out := make([]byte, piece)
		for _, offset := range pattern.offsets {
			if count, err := file.ReadAt(t.Context(), out, offset); err != nil || !bytes.Equal(out[:count], b.content[offset:min(size, offset+piece)]) {
				t.Fatalf("%s: wrong bytes at %d: %v", name, offset, err)
			}
		}
		file.Close()
		if b.gets.Load() > pattern.gets || b.sent.Load() > pattern.bytes {
			t.Errorf("%s: %d requests for %d bytes, want at most %d for %d", name, b.gets.Load(), b.sent.Load(), pattern.gets, pattern.bytes)
		}
	}
	if !budget.TryAcquire(budgetBytes) || streams.Load() != 0 {
		t.Fatal("closed files still count against the budget")
	}
	defer budget.Release(budgetBytes)
	file := tree.Open(objects.Item{Key: "a", ETag: `"1"`, Size: size})
	defer file.Close()
	out := make([]byte, 10)
	if _, err := file.ReadAt(t.Context(), out, 5); errors.Join(err, file.Check(t.Context())) != nil || !bytes.Equal(out, b.content[5:15]) {
		t.Errorf("with the budget spent, a read gave %x, %v", out, err)
	}
}
