package api

var transferRows = map[string]row{
	"import": {false, []string{`/v1/import?ref=$REF&path=$PATH`}},
	"export": {false, []string{`/v1/export?ref=$REF&path=$PATH`}},
	"steps":  {false, []string{`/v1/steps {"good":"$REF@v1","bad":"$REF"}`}},
}
