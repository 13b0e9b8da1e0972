package artifact

import (
	"cmp"
	"context"
	"mime"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/gabriel-vasile/mimetype"

	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/internal/sandbox"
)

const (
	maxType  = 255
	tarType  = "application/x-tar"
	maxLinks = 40 // As in Linux.
)

func checkType(mediaType string) error {
	if mediaType == "" {
		return nil
	}
	if parsed, _, err := mime.ParseMediaType(mediaType); err != nil || !strings.Contains(parsed, "/") || !ref.IsText(mediaType, maxType) {
		return fault.Usage.Errorf("invalid MIME type %.140q; give one such as text/plain", mediaType)
	}
	return nil
}

// judge refuses a candidate that the policy does not allow, and measures one that it does. The cheap checks come first.
func (s *Store) judge(ctx context.Context, p producer, c *candidate, claimedType string) error {
	rules := s.policy.Promote
	c.checks = []string{"size"}
	if err := cmp.Or(s.checkNames(c.frozen.Path, c.name), c.checkMembers(ctx), s.checkTypes(c, claimedType)); err != nil {
		return err
	}
	if len(rules.Types) > 0 {
		c.checks = append(c.checks, "type")
	}
	if rules.ScanSecrets {
		if err := c.checkSecrets(ctx); err != nil {
			return err
		}
		c.checks = append(c.checks, "secrets")
	}
	if err := s.measure(ctx, p, c); err != nil || len(rules.Validator) == 0 {
		return err
	}
	c.checks = append(c.checks, "validator")
	return validate(ctx, rules, c)
}

// checkMembers refuses a directory that would not be complete, or not harmless, when unpacked elsewhere.
func (c *candidate) checkMembers(ctx context.Context) error {
	links := map[string]string{}
	for _, m := range c.members {
		if m.attr.Type() == syscall.S_IFLNK {
			links[m.path] = m.target
		}
	}
	for _, m := range c.members {
		if err := ctx.Err(); err != nil { // One link can lead through 80,000 names.
			return err
		}
		if kind := sandbox.FileKind(m.attr); kind != "" {
			return fault.Refused.Errorf("%s is a %s; remove it from the directory", c.label(m), kind)
		}
		if m.attr.Type() == syscall.S_IFLNK && leadsOut(links, m.path) {
			return fault.Refused.Errorf("%s is a symbolic link that leads out of the directory, or in a loop; put a copy or a relative link there", c.label(m))
		}
	}
	return nil
}

// leadsOut follows a path through the links of a tree, by their paths, as the kernel would.
func leadsOut(links map[string]string, name string) bool {
	at, followed := ".", 0
	for todo := strings.Split(name, "/"); len(todo) > 0; {
		next := path.Join(at, todo[0])
		target, isLink := links[next]
		if todo = todo[1:]; next == ".." {
			return true
		} else if !isLink {
			at = next
			continue
		}
		if followed++; followed > maxLinks || path.IsAbs(target) {
			return true
		}
		todo = append(strings.Split(target, "/"), todo...)
	}
	return false
}

// checkTypes settles a candidate's type. The policy judges a directory by its files.
func (s *Store) checkTypes(c *candidate, claimed string) (err error) {
	if !c.frozen.Attr.IsDir() {
		c.mediaType, err = s.typeOf(c, c.members[0], cmp.Or(claimed, typeByName(c.name), typeByName(c.frozen.Path)))
		return err
	}
	c.mediaType = cmp.Or(claimed, tarType)
	for i := 0; err == nil && len(s.policy.Promote.Types) > 0 && i < len(c.members); i++ {
		if m := c.members[i]; m.isFile() {
			_, err = s.typeOf(c, m, typeByName(m.path))
		}
	}
	return err
}

func typeByName(name string) string { return mime.TypeByExtension(path.Ext(name)) }

// typeOf returns the type that a file is said to have, or else seems to have. A name or a
// claim does not get a binary format past the policy, if its first bytes give it away.
func (s *Store) typeOf(c *candidate, m member, said string) (string, error) {
	detected, err := mimetype.DetectReader(c.frozen.Volume.Reader(m.attr))
	if err != nil {
		return "", err
	}
	rules, mediaType := s.policy.Promote, cmp.Or(said, detected.String())
	refuse := func(found string) error {
		return fault.Refused.Errorf("%s is of type %s, and the policy allows only %.300s; convert it, or list that in types under [promote]", c.label(m), found, strings.Join(rules.Types, ", "))
	}
	if !rules.AllowsType(mediaType) {
		return "", refuse(mediaType)
	}
	var kinds []string // From the most specific, without the one that all bytes have.
	for kind := detected; kind.Parent() != nil; kind = kind.Parent() {
		kinds = append(kinds, kind.String())
	}
	if len(kinds) > 0 && !strings.HasPrefix(kinds[len(kinds)-1], "text/") && !detected.Is(mediaType) && !slices.ContainsFunc(kinds, rules.AllowsType) {
		return "", refuse(detected.String())
	}
	return mediaType, nil
}
