package policy

func (p *Policy) readMerge(top table) {
	readList(top.table("merge", "units"), "units", &p.MergeUnits, textAs(namePattern))
}
