package sandbox

import (
	"slices"
	"unicode/utf8"
)

// rawBytes returns what goes beside a string in JSON, which can spell only UTF-8.
func rawBytes(text string) []byte {
	if utf8.ValidString(text) {
		return nil
	}
	return []byte(text)
}

// rawList is rawBytes for a list: the bytes of every item, if any is not UTF-8.
func rawList(texts []string) (raw [][]byte) {
	if slices.ContainsFunc(texts, func(text string) bool { return !utf8.ValidString(text) }) {
		for _, text := range texts {
			raw = append(raw, []byte(text))
		}
	}
	return raw
}

// withRaw returns the strings of a request together with those that are not UTF-8.
func withRaw(texts []string, raw [][]byte) []string {
	for _, bytes := range raw {
		texts = append(texts, string(bytes))
	}
	return texts
}

// orEmpty keeps a list from becoming null in JSON.
func orEmpty[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}
