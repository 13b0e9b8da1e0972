package api

func onOne(path string) []string {
	return []string{path + `?sandbox=$REF&name=report`, path + `?id=$ID`}
}

var artifactRows = map[string]row{
	"promote": {true, []string{
		`/v1/artifacts {"sandbox":"$REF","path":"$PATH"}`,
		`/v1/artifacts {"sandbox":"self","path":"/outputs/report","inputs":["$REF:$PATH"]}`,
		`/v1/artifacts {"sandbox":"self","path":"/outputs/report","inputs":["$ID"]}`,
	}},
	"save-artifact":     {true, []string{`/v1/artifacts/content?sandbox=$REF&name=saved bytes`}},
	"turn":              {true, []string{`/v1/turns {"sandbox":"$REF"}`, `/v1/turns {"sandbox":"self","inputs":["$REF"]}`}},
	"list-artifacts":    {true, []string{`/v1/artifacts?sandbox=$REF`, `/v1/artifacts?user=$USER`}},
	"artifact-versions": {true, onOne("/v1/artifacts/versions")},
	"show-artifact":     {true, onOne("/v1/artifacts/detail")},
	"verify-artifact":   {true, onOne("/v1/artifacts/verification")},
	"get-artifact":      {true, onOne("/v1/artifacts/content")},
	"get-bundle":        {true, onOne("/v1/artifacts/bundle")},
	"remove-artifact":   {false, onOne("/v1/artifacts")},
	"approve-artifact":  {false, []string{`/v1/artifacts/approval {"sandbox":"$REF","name":"report"}`, `/v1/artifacts/approval {"id":"$ID"}`}},
	"public-key":        {false, []string{`/v1/key`}},
}
