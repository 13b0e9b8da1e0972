package main

func transcriptCommands() []command { return nil }
