package api

var upkeepRows = map[string]row{
	"gc":    {false, []string{`/v1/gc {}`}},
	"check": {false, []string{`/v1/check {"repair":true}`}},
}
