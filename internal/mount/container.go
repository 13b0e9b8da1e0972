package mount

import (
	"encoding/csv"
	"strings"
)

// Flags returns the arguments with which Docker and Podman bind a sandbox into
// a container. A route at "/" is left out, since it is the container's root.
func Flags(binds []Bind) []string {
	var flags []string
	for _, bind := range binds {
		if bind.Path == "/" {
			continue
		}
		fields := []string{"type=bind", "src=" + bind.Source, "dst=" + bind.Path}
		if bind.ReadOnly {
			fields = append(fields, "readonly")
		}
		// Both read the value as CSV, so a comma in a path must be quoted.
		var value strings.Builder
		_ = csv.NewWriter(&value).WriteAll([][]string{fields}) // a Builder does not fail
		flags = append(flags, "--mount", strings.TrimSuffix(value.String(), "\n"))
	}
	return flags
}
