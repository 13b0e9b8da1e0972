package api

var scanRows = map[string]row{
	"scan": {false, []string{`/v1/scan?ref=$REF`}},
}
