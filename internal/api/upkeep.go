package api

func (s *Server) upkeepRoutes() {}
