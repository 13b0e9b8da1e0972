package api

var remoteRows = map[string]row{
	"sync": {false, []string{`/v1/sync {"ref":"$REF"}`}},
}
