package api

func (s *Server) transcriptRoutes() {}
