# frozen_string_literal: true

module Sidefetch
  # Where the HTTP API is. The app's own daemon moves when it restarts, so this is asked anew for each call.
  module Gateway
    NOT_RUNNING = "this app's daemon is not running. Start Puma with `plugin :sidefetch` in config/puma.rb, " \
                  "or set SIDEFETCH_URL and SIDEFETCH_SECRET"

    # Raises Unavailable if there is nowhere to look. An app with a secret may have a daemon that was started by hand.
    def self.url(config)
      own = config.app.address_file.read if config.own_daemon?
      raise Unavailable, NOT_RUNNING if config.own_daemon? && !own && !config.secret

      Settings.http_url("SIDEFETCH_URL", own || config.url)
    end

    def self.authorization(config)
      secret = config.own_daemon? ? config.daemon_secret : config.secret
      raise ConfigurationError, "Set SIDEFETCH_SECRET to the secret of `sidefetch serve`" unless secret

      { "authorization" => "Bearer #{secret}" }
    end
  end
end
