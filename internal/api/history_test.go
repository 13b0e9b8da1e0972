package api

var historyRows = map[string]row{
	"snapshot": {true, []string{`/v1/snapshots {"ref":"$REF"}`}},
	"log":      {true, []string{`/v1/snapshots?ref=$REF`}},
	"restore":  {true, []string{`/v1/restore {"ref":"$REF@v1"}`}},
	"fork": {true, []string{`/v1/fork {"ref":"$REF","name":"mine.copy"}`, `/v1/fork {"ref":"self","name":"$REF"}`,
		`/v1/fork {"ref":"self","name":"mine.given","user":"$USER"}`}},
}
