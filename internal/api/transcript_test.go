package api

var transcriptRows = map[string]row{
	"append-transcript": {true, []string{`/v1/transcript?sandbox=$REF {"role":"user"}`}},
	"read-transcript":   {true, []string{`/v1/transcript?sandbox=$REF`, `/v1/transcript?sandbox=$REF@v1`}},
	"list-streams":      {true, []string{`/v1/transcript/streams?sandbox=$REF`}},
	"remove-transcript": {false, []string{`/v1/transcript?sandbox=$REF`}},
}
