package main

func artifactCommands() []command { return nil }
