package api

var spaceRows = map[string]row{
	"measure": {false, []string{`/v1/measure {}`}},
}
