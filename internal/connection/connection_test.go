package connection

import (
	"errors"
	"testing"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/store"
)

var root, agent = client.Owner{}, client.Owner{UID: 1000, GID: 1000}

func TestWhoMayShareAConnection(t *testing.T) {
	for _, c := range []struct {
		present, asked Access
		owner          client.Owner
		want           error
	}{
		{Write, Write, root, nil},
		{WriteAlone, Read, root, nil},
		{Read, WriteAlone, root, nil},
		{WriteAlone, WriteAlone, root, ErrOtherWriter},
		{WriteAlone, WriteAlone, agent, ErrOtherWriter},
		{Write, Write, agent, ErrOtherOwner},
		{WriteAlone, Read, agent, ErrOtherOwner},
		{Read, WriteAlone, agent, ErrOtherOwner},
	} {
		shared := connection{spec: Spec{Owner: root}, users: map[string]Access{"first": c.present}}
		if got := shared.admit("second", c.asked, c.owner); !errors.Is(got, c.want) {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestOnlyAFrozenStateHasAConnectionForEachOwner(t *testing.T) {
	id := func(frozen *store.State, owner client.Owner) string {
		return Spec{History: "1", Volume: "/", Frozen: frozen, Owner: owner}.ID()
	}
	if id(nil, root) != id(nil, agent) {
		t.Error("a live volume has two connections")
	}
	first, again := id(&store.State{}, root), id(&store.State{}, root)
	if first != again || first == id(&store.State{}, agent) || first == id(nil, root) || first == id(&store.State{Bytes: 1}, root) {
		t.Error("frozen states are not told apart by state and owner alone")
	}
}
