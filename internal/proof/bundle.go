package proof

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"path"
	"slices"
	"time"

	"github.com/loamfs/loam/internal/fault"
)

// A bundle is a tar file with the envelope and then its subject. It has one spelling, so that no byte of it can change unnoticed.
const (
	envelopeMember = "proof.json"
	subjectDir     = "artifact/"

	maxEnvelope = 16 << 20
	maxFileName = 255
	tarBlock    = 512
)

// TarHeader encodes a member's header with a fixed time, so that equal files give equal archives.
func TarHeader(header tar.Header) ([]byte, error) {
	// GNU tar warns of a time of zero.
	header.Format, header.ModTime = tar.FormatGNU, time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)
	var encoded bytes.Buffer
	err := tar.NewWriter(&encoded).WriteHeader(&header)
	return encoded.Bytes(), err
}

// TarPadding returns the zeros that follow a member of a size.
func TarPadding(size int64) []byte { return make([]byte, -size&(tarBlock-1)) }

// TarEnd returns the zeros that end an archive.
func TarEnd() []byte { return make([]byte, 2*tarBlock) }

// FileName returns a name under which a subject can be saved in any directory.
func FileName(subject string) string {
	if name := path.Base(subject); name != ".." && name != "." && name != "/" && len(name) <= maxFileName {
		return name
	}
	return "content"
}

// frame returns what a bundle has before and after its subject's bytes.
func frame(envelope []byte, subject string, size int64) (head, tail []byte, err error) {
	first, firstErr := TarHeader(tar.Header{Name: envelopeMember, Mode: 0o644, Size: int64(len(envelope))})
	second, secondErr := TarHeader(tar.Header{Name: subjectDir + FileName(subject), Mode: 0o644, Size: size})
	head = slices.Concat(first, envelope, TarPadding(int64(len(envelope))), second)
	return head, slices.Concat(TarPadding(size), TarEnd()), errors.Join(firstErr, secondErr)
}

// Bundle returns an envelope together with the bytes of the subject that it names.
func Bundle(envelope []byte, subject string, content *io.SectionReader) (*io.SectionReader, error) {
	head, tail, err := frame(envelope, subject, content.Size())
	return Join(bytes.NewReader(head), content, bytes.NewReader(tail)), err
}

// Verify returns the statement of a bundle, if the key signed it and the bundle has its subject's bytes.
func (k PublicKey) Verify(ctx context.Context, in io.Reader) (Statement, error) {
	var gotHead bytes.Buffer
	envelope, size, err := readHead(tar.NewReader(io.TeeReader(io.LimitReader(in, maxEnvelope), &gotHead)))
	if err != nil {
		return Statement{}, malformed(err)
	}
	statement, canonical, err := k.open(envelope)
	if err != nil {
		return Statement{}, err
	}
	subject := statement.Subject[0]
	head, tail, err := frame(canonical, subject.Name, size)
	if err != nil || !bytes.Equal(gotHead.Bytes(), head) {
		return Statement{}, malformed(err)
	}
	digest, err := Hash(ctx, in, size)
	if err != nil {
		return Statement{}, malformed(err)
	}
	if digest != subject.Digest {
		return Statement{}, fault.Damaged.Errorf("the file in the bundle is not the one that was signed; get the bundle again")
	}
	if gotTail, err := io.ReadAll(io.LimitReader(in, int64(len(tail))+1)); err != nil || !bytes.Equal(gotTail, tail) {
		return Statement{}, malformed(err)
	}
	return statement, nil
}

func readHead(members *tar.Reader) (envelope []byte, size int64, err error) {
	if _, err := members.Next(); err != nil {
		return nil, 0, err
	}
	if envelope, err = io.ReadAll(io.LimitReader(members, maxEnvelope)); err != nil {
		return nil, 0, err
	}
	subject, err := members.Next()
	if err != nil {
		return nil, 0, err
	}
	return envelope, subject.Size, nil
}

// malformed blames the bundle, unless it could not be read.
func malformed(cause error) error {
	if _, unreadable := errors.AsType[*fs.PathError](cause); unreadable || errors.Is(cause, context.Canceled) {
		return cause
	}
	return fault.Damaged.Errorf("the file is not a bundle or a receipt, or was cut short or changed since it was written; get a bundle again with \"loam artifact get --bundle\"")
}
