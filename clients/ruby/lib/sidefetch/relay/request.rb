# frozen_string_literal: true

module Sidefetch
  class Relay
    # A browser's request for a WebSocket or a long poll, written anew so that no cookie or other header goes with it.
    class Request
      QUERY = /\A[\w=&%.-]{0,200}\z/
      SOCKET_KEY = %r{\A[A-Za-z0-9+/]{22}==\z}

      class << self
        # +route+ is the path below the poll route. Nil unless the request is one of the two, for this app.
        def parse(route, env)
          query = env["QUERY_STRING"].to_s.b
          return unless env["REQUEST_METHOD"] == "GET" && QUERY.match?(query)

          key = Sidefetch.config.key
          return socket("#{route}?#{query}", env) if route == "/app/#{key}"

          channel = Settings::Url.unescape(route.delete_prefix("/poll/#{key}/")).b
          new("/poll/#{key}/#{channel}?#{query}", ["connection: close"]) if Channel::LEGAL.match?(channel)
        end

        private

        def socket(target, env)
          nonce = env["HTTP_SEC_WEBSOCKET_KEY"].to_s.b
          return unless env["HTTP_UPGRADE"].to_s.b.casecmp?("websocket") && SOCKET_KEY.match?(nonce)

          new(target, ["connection: upgrade", "upgrade: websocket", "sec-websocket-version: 13",
                       "sec-websocket-key: #{nonce}"])
        end
      end

      def initialize(target, headers)
        @target = target
        @headers = headers
      end

      def long_poll? = @target.start_with?("/poll/")

      def text_for(url)
        ["GET #{url.prefix}#{@target} HTTP/1.1", "host: #{url.authority}", *@headers, "", ""].join("\r\n")
      end
    end
  end
end
