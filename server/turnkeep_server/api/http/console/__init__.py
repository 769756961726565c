"""Serves the web console. Its sources are in clients/console, whose build writes `built` here."""
