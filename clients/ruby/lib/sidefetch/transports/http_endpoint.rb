# frozen_string_literal: true

require "net/http"

module Sidefetch
  module Transports
    # Posts JSON to one server, over kept connections and with bounded patience.
    class HttpEndpoint
      # How long a call may go on unwatched, after its caller has left.
      SOCKET_SECONDS = 2
      KEEP_ALIVE_SECONDS = 30

      def initialize(service, uri, read_timeout, headers = {})
        @headers = { "content-type" => "application/json", **headers }
        @socket_seconds = read_timeout.to_f + SOCKET_SECONDS
        @patience = Patience.new(service, read_timeout)
        options = { use_ssl: uri.scheme == "https", open_timeout: @socket_seconds, write_timeout: @socket_seconds,
                    keep_alive_timeout: KEEP_ALIVE_SECONDS }
        @pool = Pool.new(close: :finish) { Net::HTTP.start(uri.hostname, uri.port, options.dup) }
      end

      # Returns the response, or raises Unavailable if there is none or it is a server error.
      def post(path, body, hold: 0)
        @patience.call(hold:) do
          response = @pool.with do |http|
            http.read_timeout = @socket_seconds + hold
            http.post(path, body, @headers)
          end
          response.is_a?(Net::HTTPServerError) ? raise(Unavailable, "it answered #{response.code}") : response
        end
      end

      def flush(seconds) = @patience.flush(seconds)
    end
  end
end
