package api

var artifactRows = map[string]row{
	"promote":        {true, []string{`/v1/artifacts {"sandbox":"$REF","path":"$PATH"}`}},
	"list-artifacts": {true, []string{`/v1/artifacts?sandbox=$REF`, `/v1/artifacts?user=$USER`}},
	"get-artifact":   {true, []string{`/v1/artifacts/content?sandbox=$REF&name=report`, `/v1/artifacts/content?id=$ID`}},
}
