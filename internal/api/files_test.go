package api

var filesRows = map[string]row{
	"ls":  {true, []string{`/v1/files?ref=$REF&path=$PATH`}},
	"cat": {true, []string{`/v1/files/content?ref=$REF&path=$PATH`}},
}
