package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/keys"
	"github.com/loamfs/loam/internal/objects"
)

const (
	markerName = "loam-format"
	// foundedName exists once the home that a remote began with is all in the bucket.
	foundedName    = "loam-founded"
	membershipFile = "remote.json"
)

var markerFormat = disk.Format{Name: "remote", Magic: "loamrmt", Version: 1}

// marker makes a prefix Loam's, and is sealed by the master key.
type marker struct {
	ID string `cbor:"1,keyasint"`
	// Founder is the host that had data before it had the remote, if one did.
	Founder Host `cbor:"2,keyasint"`
}

// membership is what a home remembers of its remote. Until it has the marker's id it only reserves the host's.
type membership struct {
	Host     string `json:"host"`
	Marker   string `json:"marker,omitempty"`
	URL      string `json:"url,omitempty"`
	KeyFile  string `json:"key_file,omitempty"`
	KeyCheck string `json:"key_check,omitempty"`
	Founding bool   `json:"founding,omitempty"`
}

// Config says which remote a home uses. What is empty is taken from what the home remembers.
type Config struct {
	URL, KeyFile string
	// Resume skips the checks that an earlier worker of this daemon has made.
	Resume bool
	// Bucket stands in for the store at URL, and Lease for the usual one.
	Bucket objects.Store
	Lease  time.Duration
}

func readMembership(home disk.Dir) (m membership, err error) {
	text, err := home.ReadFile(membershipFile)
	if errors.Is(err, fs.ErrNotExist) {
		return m, nil
	}
	if err == nil && (json.Unmarshal(text, &m) != nil || m.Host == "") {
		err = fault.Damaged.Errorf("%s is damaged: put it back from a backup", home.Path(membershipFile))
	}
	return m, err
}

func (c *Cluster) remember(m membership) error {
	if m == c.membership {
		return nil
	}
	text, err := json.MarshalIndent(m, "", "  ")
	if err == nil {
		err = c.home.Publish(membershipFile, append(text, '\n'))
	}
	if err == nil {
		c.membership = m
	}
	return err
}

// settle returns what a home remembers, and that with the config applied. The second has no URL if there is no remote.
func (config Config) settle(home disk.Dir) (known, m membership, err error) {
	if known, err = readMembership(home); err != nil {
		return known, m, err
	}
	m = known
	m.URL, m.KeyFile = cmp.Or(strings.TrimRight(config.URL, "/"), known.URL), cmp.Or(config.KeyFile, known.KeyFile)
	switch {
	case m.URL == "" && m.KeyFile != "":
		err = fault.Usage.Errorf("--key-file is for a home with a remote; add --remote s3://BUCKET/PREFIX, or leave it out")
	case m.URL != "" && m.KeyFile == "":
		err = fault.Usage.Errorf("--remote needs --key-file FILE, which is generated if the prefix is empty")
	case known.Marker != "" && m.URL != known.URL:
		err = fault.Usage.Errorf("this home belongs to the remote %s; use another home for %q", known.URL, m.URL)
	}
	return known, m, err
}

// Join connects a home to its remote, and returns nil if it has none. A home
// that has data of its own can only begin a remote: it is then Founding.
func Join(home disk.Dir, config Config, hasData bool, log *slog.Logger) (_ *Cluster, err error) {
	known, m, err := config.settle(home)
	if err != nil || m.URL == "" {
		return nil, err
	}
	name, _ := os.Hostname() // The id is what counts.
	m.Host = cmp.Or(m.Host, strings.ToLower(rand.Text()))
	c := &Cluster{Self: Host{m.Host, name}, bucket: config.Bucket, log: log, home: home, membership: known, lease: cmp.Or(config.Lease, defaultLease)}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	if c.bucket == nil {
		c.bucket, err = objects.Open(c.ctx, m.URL)
	}
	if err == nil && known.Marker == "" {
		err = c.enter(m, hasData)
	} else if err == nil {
		err = c.reenter(m, config.Resume)
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *Cluster) enter(m membership, hasData bool) error {
	content, err := c.bucket.Get(c.ctx, markerName)
	if errors.Is(err, objects.ErrMissing) {
		content, err = c.begin(m, hasData)
	}
	if err != nil {
		return err
	}
	found, err := c.openMarker(m, content)
	if err != nil {
		return err
	}
	m.Marker, m.KeyCheck, m.Founding = found.ID, checkOf(c.Master), found.Founder.ID == m.Host
	if hasData && !m.Founding {
		return fault.Conflict.Errorf("both this home and %s hold data, which cannot be combined; give the home an empty prefix, or the remote an empty home", m.URL)
	}
	if found.Founder.ID != "" && !m.Founding {
		if _, err := c.bucket.Get(c.ctx, foundedName); errors.Is(err, objects.ErrMissing) {
			return fault.Conflict.Errorf("host %q has not finished uploading its home to %s; start its daemon, and try again when that is ready", found.Founder.Name, m.URL)
		} else if err != nil {
			return err
		}
	}
	if err := objects.Probe(c.ctx, c.bucket); err != nil {
		return err
	}
	return c.remember(m)
}

// begin marks an empty prefix, and returns the marker: another host's, if that was quicker.
func (c *Cluster) begin(m membership, hasData bool) ([]byte, error) {
	present, err := c.anyObject()
	if err != nil {
		return nil, err
	}
	if present != "" {
		content, err := c.bucket.Get(c.ctx, markerName)
		if errors.Is(err, objects.ErrMissing) {
			err = errForeign(m.URL, present)
		}
		return content, err
	}
	if err := objects.Probe(c.ctx, c.bucket); err != nil {
		return nil, err
	}
	if err := keys.GenerateFile(m.KeyFile); err != nil {
		return nil, err
	}
	master, err := keys.ReadFile(m.KeyFile)
	if err != nil {
		return nil, err
	}
	mine := marker{ID: rand.Text()}
	if hasData {
		if err := c.remember(membership{Host: m.Host}); err != nil {
			return nil, err
		}
		mine.Founder = c.Self
	}
	return c.Deposit(markerName, seal(markerFormat, master, markerName, mine))
}

// anyObject names one object of the prefix, or none if that is empty. The probe's does not count.
func (c *Cluster) anyObject() (string, error) {
	present, err := c.bucket.List(c.ctx, "", "", 2)
	for _, object := range present {
		if object.Name != objects.ProbeName {
			return object.Name, err
		}
	}
	return "", err
}

func errNoKeyFile(m membership) error {
	return fault.Usage.Errorf("the key file %q does not exist, and %s is in use; copy the file from a host that uses it", m.KeyFile, m.URL)
}

func errForeign(url, name string) error {
	return fault.Conflict.Errorf("%s holds something other than a Loam remote, such as %.200q; choose an empty prefix", url, name)
}

func errWrongKey(m membership) error {
	return fault.Refused.Errorf("the key file %q is not the one of %s; copy that from a host that uses it", m.KeyFile, m.URL)
}

// openMarker also reads the key file.
func (c *Cluster) openMarker(m membership, content []byte) (found marker, err error) {
	if err := markerFormat.Check(c.bucket.URL(markerName), content); errors.Is(err, fault.Damaged) {
		return found, errForeign(m.URL, markerName)
	} else if err != nil {
		return found, err
	}
	if c.Master, err = keys.ReadFile(m.KeyFile); errors.Is(err, fs.ErrNotExist) {
		return found, errNoKeyFile(m)
	} else if err != nil {
		return found, err
	}
	if c.unseal(markerFormat, c.Master, markerName, content, &found) != nil {
		return found, errWrongKey(m)
	}
	return found, nil
}

func checkOf(master *keys.Key) string {
	token := master.Blind("check")
	return hex.EncodeToString(token[:])
}

// reenter succeeds in an outage, so that local work can go on.
func (c *Cluster) reenter(m membership, resume bool) (err error) {
	if c.Master, err = keys.ReadFile(m.KeyFile); err != nil {
		return err
	}
	if checkOf(c.Master) != m.KeyCheck {
		return errWrongKey(m)
	}
	if !resume {
		if err := c.recognise(m); errors.Is(err, fault.Unreachable) {
			_ = c.Note(err)
		} else if err != nil {
			return err
		}
	}
	return c.remember(m)
}

func (c *Cluster) recognise(m membership) error {
	var found marker
	content, err := c.bucket.Get(c.ctx, markerName)
	if err == nil {
		found, err = c.openMarker(m, content)
	}
	if errors.Is(err, objects.ErrMissing) || err == nil && found.ID != m.Marker {
		return fault.Conflict.Errorf("%s has been emptied or replaced since this home joined it; check AWS_ENDPOINT_URL, or use a new home", m.URL)
	}
	if err != nil {
		return err
	}
	return objects.Probe(c.ctx, c.bucket)
}

// Founding reports whether the home has yet to upload what it held before it had the remote. No other host can join until Founded.
func (c *Cluster) Founding() bool { return c.membership.Founding }

// Founded ends Founding.
func (c *Cluster) Founded() error {
	if _, err := c.Deposit(foundedName, markerFormat.Header()); err != nil {
		return err
	}
	m := c.membership
	m.Founding = false
	return c.remember(m)
}
