package integration

import (
	"strings"
	"testing"
)

func TestACommandRefusedInsideIsOneRecord(t *testing.T) {
	m := startMachine(t)
	m.loam("run", "demo", "--", "sh", "-c", `for verb in list status; do /run/loam/loam $verb; test $? = 5 || exit; done`)
	refusals := m.loam("audit", "--outcome", "refused")
	wantMention(t, refusals, " list ", " status ")
	wantEqual(t, "the refusals in\n"+refusals, strings.Count(refusals, " refused "), 2)
}
