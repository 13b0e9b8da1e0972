package keys

import (
	"bytes"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/fault"
)

const maxKeyFile = 4096

// ReadFile returns the master key that a key file stands for. What an editor
// or a secret store adds around the text is no part of it.
func ReadFile(path string) (*Key, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fault.Usage.Errorf("the key file cannot be read: %w", err)
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, maxKeyFile+1))
	if err != nil {
		return nil, fault.Usage.Errorf("the key file cannot be read: %w", err)
	}
	secret := bytes.TrimSpace(bytes.TrimPrefix(content, []byte("\uFEFF")))
	// Raw bytes may happen to start or end with white space.
	if len(content) < secretSize || len(secret) < secretSize-4 || len(content) > maxKeyFile {
		return nil, fault.Usage.Errorf("the key file %q must hold %d to %d bytes of secret, such as the output of \"openssl rand -hex 32\"", path, secretSize, maxKeyFile)
	}
	return newKey(secret), nil
}

// GenerateFile durably makes a key file, unless there is one.
func GenerateFile(path string) error {
	if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	file, err := os.CreateTemp(filepath.Dir(path), ".loam-key-")
	if err != nil {
		return fault.Usage.Errorf("the key file %q cannot be made: %w", path, errors.Unwrap(err))
	}
	defer os.Remove(file.Name())
	_, err = file.WriteString(hex.EncodeToString(random(secretSize)) + "\n")
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := os.Link(file.Name(), path); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return disk.At(filepath.Dir(path)).Sync()
}
