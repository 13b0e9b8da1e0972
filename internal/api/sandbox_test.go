package api

var sandboxRows = map[string]row{
	"health":       {false, []string{`/v1/health`}},
	"audit":        {false, []string{`/v1/audit?sandbox=$REF`}},
	"events":       {false, []string{`/v1/events?sandbox=$REF`}},
	"verify-audit": {false, []string{`/v1/audit/verification`}},
	"status":       {false, []string{`/v1/status`}},
	"stop":         {false, []string{`/v1/daemon/stop`}},
	"restart":      {false, []string{`/v1/daemon/restart`}},
	"create":       {false, []string{`/v1/sandboxes {"sandbox":"new","from":"$REF"}`, `/v1/sandboxes {"sandbox":"new","manifest":{"entry":[{"path":"/workspace/x","file":"$PATH"}]}}`}},
	"mount":        {false, []string{`/v1/mount {"sandbox":"$REF","dir":"$PATH"}`}},
	"attach":       {false, []string{`/v1/attach {"sandbox":"$REF","pid":2147483647}`}},
	"unmount":      {false, []string{`/v1/unmount {"sandbox":"$REF"}`}},
	"start-run":    {false, []string{`/v1/runs {"sandbox":"$REF"}`}},
	"end-run":      {false, []string{`/v1/runs/$ID`}},
	"create-drive": {false, []string{`/v1/drives {"name":"new","from":"$REF:/"}`}},
	"list":         {false, []string{`/v1/refs?user=$USER`}},
	"remove":       {false, []string{`/v1/refs?ref=$REF`, `/v1/refs?ref=$REF&artifacts=true`}},
}
