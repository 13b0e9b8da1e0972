package api

var upkeepRows = map[string]row{
	"gc":    {false, []string{`/v1/gc {}`}},
	"erase": {false, []string{`/v1/erase {"whole_tenant":true,"yes":true}`}},
	"check": {false, []string{`/v1/check {"repair":true}`}},
}
