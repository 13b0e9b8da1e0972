package main

import (
	"math"
	"slices"
	"time"
)

// samples are measurements of one kind. Times are in seconds and sizes in bytes.
type samples []float64

func (s *samples) add(value float64) { *s = append(*s, value) }

func (s *samples) time(action func() error) error {
	took, err := timed(action)
	s.add(took.Seconds())
	return err
}

func (s samples) median() float64 {
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[(len(s)-1)/2] + sorted[len(s)/2]) / 2
}

// percentile is the least sample that is no smaller than so many in a hundred.
func (s samples) percentile(p int) float64 {
	return slices.Sorted(slices.Values(s))[(len(s)*p+99)/100-1]
}

func (s samples) geometricMean() float64 {
	var logs float64
	for _, value := range s {
		logs += math.Log(value)
	}
	return math.Exp(logs / float64(len(s)))
}

func timed(action func() error) (time.Duration, error) {
	start := time.Now()
	err := action()
	return time.Since(start), err
}
