package api

import (
	"fmt"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/loamfs/loam/client"
)

var versionParameter = huma.Param{
	Name: client.VersionHeader, In: "header", Schema: &huma.Schema{Type: huma.TypeString},
	Description: "The client's version, for the message of a request that the daemon does not understand. Every reply has the daemon's.",
}

// mismatch ends the message of a request that was not understood, if its client has another version.
func (s *Server) mismatch(clientVersion string) string {
	if clientVersion == "" || clientVersion == s.Version {
		return ""
	}
	return fmt.Sprintf(`; the daemon is version %q and the client %.80q, so upgrade the older one ("loam daemon restart" loads a new binary)`, s.Version, clientVersion)
}

// unknownRoute does not say not_found, which a newer client would take for a missing sandbox or file.
func (s *Server) unknownRoute(w http.ResponseWriter, r *http.Request) {
	message := "the API has no such method and path; see docs/openapi.json" + s.mismatch(r.Header.Get(client.VersionHeader))
	writeError(w, &errorReply{client.Error{Code: client.Usage, Message: message}, http.StatusNotFound})
}
