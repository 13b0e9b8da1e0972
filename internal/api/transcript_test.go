package api

var transcriptRows = map[string]row{}
