package integration

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"
)

func TestTheTableOfScenariosPassesOnlyTenOfTen(t *testing.T) {
	run := func(number int, result string) string {
		name := fmt.Sprintf("TestAcceptance%02dCrashDuringAWrite", number)
		return fmt.Sprintf("=== RUN   %s\n=== RUN   %[1]s/part\n--- %s: %[1]s (1.00s)\n    --- PASS: %[1]s/part (1.00s)\n", name, result)
	}
	var nine strings.Builder
	for number := 1; number < 10; number++ {
		nine.WriteString(run(number, "PASS"))
	}
	for _, c := range []struct {
		rest, exit string
		code       int
		says       []string
	}{
		{run(10, "PASS"), "0", 0, []string{"     8  Crash during a write ", "10 of 10\n"}},
		{run(10, "PASS") + "this test uses gofakes3", "0", 0, []string{"10 of 10, with gofakes3"}},
		{run(10, "PASS") + "panic", "2", 1, []string{"panic"}},
		{run(10, "FAIL"), "1", 1, []string{"FAILED", "9 of 10"}},
		{run(10, "SKIP"), "0", 1, []string{"skipped", "9 of 10"}},
		{"", "0", 1, []string{"did not run", "9 of 10"}},
		{run(9, "PASS"), "0", 1, []string{"more than one test", "8 of 10"}},
		{run(10, "PASS") + run(11, "PASS"), "0", 1, []string{"11 scenarios ran"}},
	} {
		result := capture(exec.Command("../scripts/acceptance", "sh", "-c", `echo "$0"; exit $1`, nine.String()+c.rest, c.exit))
		wantEqual(t, "the exit code of\n"+result.stdout, result.code, c.code)
		wantMention(t, result.stdout, c.says...)
	}
}
