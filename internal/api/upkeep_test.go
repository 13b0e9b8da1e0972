package api

var upkeepRows = map[string]row{}
