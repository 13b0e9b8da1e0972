package api

var historyRows = map[string]row{
	"snapshot": {true, []string{`/v1/snapshots {"ref":"$REF"}`}},
	"log":      {true, []string{`/v1/snapshots?ref=$REF`}},
	"restore":  {true, []string{`/v1/restore {"ref":"$REF@v1"}`, `/v1/restore {"ref":"self@v1","into":"$REF"}`, `/v1/restore {"ref":"$REF@v1","into":"self"}`}},
	"diff":     {true, []string{`/v1/diff?to=$REF`, `/v1/diff?from=$REF&to=self`}},
	"merge":    {false, []string{`/v1/merge {"source":"$REF","target":"self"}`}},
	"tree":     {false, []string{`/v1/tree`}},
	"fork": {true, []string{`/v1/fork {"ref":"$REF","name":"mine.copy"}`, `/v1/fork {"ref":"self","name":"$REF"}`,
		`/v1/fork {"ref":"self","name":"mine.given","user":"$USER"}`}},
}
