package main

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"
)

// A process is what /proc says of one.
type process struct {
	pid, parent int
	cpu         time.Duration // with that of the children it has reaped
}

// family returns a process and its live descendants.
func family(root int) ([]process, error) {
	first, err := readProcess(root)
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir("/proc")
	if err != nil {
		return nil, err
	}
	children := map[int][]process{}
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if p, err := readProcess(pid); err == nil { // It may just have ended.
				children[p.parent] = append(children[p.parent], p)
			}
		}
	}
	members := []process{first}
	for i := 0; i < len(members); i++ {
		members = append(members, children[members[i].pid]...)
	}
	return members, nil
}

func readProcess(pid int) (process, error) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return process{}, err
	}
	// The fields follow the program's name, which may hold any character.
	fields := strings.Fields(string(text[strings.LastIndexByte(string(text), ')')+1:]))
	const parentField, firstCPUField, cpuFields = 1, 11, 4
	if len(fields) < firstCPUField+cpuFields {
		return process{}, fmt.Errorf("process %d has a short stat line", pid)
	}
	p := process{pid: pid}
	for _, field := range fields[firstCPUField:][:cpuFields] {
		ticks, err := strconv.Atoi(field)
		if err != nil {
			return p, err
		}
		p.cpu += time.Duration(ticks) * tick
	}
	p.parent, err = strconv.Atoi(fields[parentField])
	return p, err
}

// The measures of memory in /proc/PID/status.
const (
	residentNow  = "VmRSS"
	residentPeak = "VmHWM"
	residentOwn  = "RssAnon"
)

// memory adds up bytes over processes. One that has ended holds none.
func memory(processes []process, measure string) (bytes float64) {
	for _, p := range processes {
		value, _ := procField(fmt.Sprintf("/proc/%d/status", p.pid), measure)
		kibs, _ := strconv.Atoi(strings.TrimSuffix(value, " kB"))
		bytes += float64(kibs) * kib
	}
	return bytes
}
