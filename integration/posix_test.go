package integration

import (
	"os"
	"reflect"
	"runtime"
	"strings"
	"testing"
)

// posixChecks are behaviours that programs expect of a local disk. Each gets an empty directory.
var posixChecks = []func(t *testing.T, dir string){
	appendersNeverOverlap, truncationZeroesWhatItCuts, fallocateGrowsAndKeepsData, holesArePunchedExactly,
	seekFindsDataAndHoles, directAndBufferedAgree, mappedStoresReachTheFile, copiedRangesAreIndependent,
	durableSaveSucceeds, syncSurvivesUnlinkedData, signalsNeverInterrupt,

	hardLinksShareOneInode, inodeNumbersHold, namesAreBytes, namesHaveLimits, temporaryFilesStayHidden,
	listingsSurviveChange, renameHonoursFlags, renameLeavesOpenFilesAlone, unlinkedFilesStayUsable,
	socketsAndPipesCarryData, watchersSeeChanges,

	readOnlyFilesAreWritableByTheirCreator, modesAreKeptAndEnforced, setgidDirectoriesPassOnTheirGroup,
	stickyDirectoriesProtectFiles, writingClearsSetuid, timesKeepNanoseconds, timesMoveWhenTheyShould,
	xattrsRoundTrip, statfsIsConsistent, flockFollowsTheFile, rangeLocksConflictOnOverlap,

	gitSeesACleanTree, sqliteWritersLoseNothing, archiversReproduceATree,
}

// The native directory shows that the checks themselves are right.
func TestPOSIXOnNativeDisk(t *testing.T) {
	runPOSIXChecks(t, newMachine(t).dir)
}

func TestPOSIXInWorkspace(t *testing.T) {
	runPOSIXChecks(t, startMachine(t).workspace("demo"))
}

func TestPOSIXInFork(t *testing.T) {
	m := startMachine(t)
	plantEveryFileType(t, m.workspace("parent"))
	m.loam("fork", "parent", "child")
	runPOSIXChecks(t, m.workspace("child"))
}

func runPOSIXChecks(t *testing.T, root string) {
	for _, run := range posixChecks {
		qualified := runtime.FuncForPC(reflect.ValueOf(run).Pointer()).Name()
		name := qualified[strings.LastIndexByte(qualified, '.')+1:]
		t.Run(name, func(t *testing.T) {
			dir := root + "/" + name
			check(t, os.Mkdir(dir, 0o777))
			check(t, os.Chmod(dir, 0o777))
			run(t, dir)
			check(t, os.RemoveAll(dir))
		})
	}
}
