# frozen_string_literal: true

require "net/http"

module Sidefetch
  module Transports
    # Posts JSON to one server, over kept connections and behind a circuit breaker.
    class HttpEndpoint
      # How long a call may go on unwatched, after its caller has left.
      SOCKET_SECONDS = 2
      # Under the gateway's 120 s, and the 60 s of many load balancers.
      KEEP_ALIVE_SECONDS = 30

      # The block gives the server's URL at each call, and may raise Unavailable.
      def initialize(service, read_timeout, headers = {}, &locate)
        @headers = { "content-type" => "application/json", "accept-encoding" => "identity", **headers }
        @socket_seconds = read_timeout.to_f + SOCKET_SECONDS
        @breaker = CircuitBreaker.new(service, read_timeout)
        @locate = locate
        @lock = Mutex.new
      end

      # Returns the response, or raises Unavailable if there is none or it is a server error.
      # +route+ follows the path of the server's URL.
      def post(route, body, hold: 0)
        @breaker.call(hold:) do |call|
          url = @locate.call
          response = pool(url).with do |http|
            http.read_timeout = @socket_seconds + hold
            whole(http.request_post("#{url.prefix}#{route}", body, @headers) { call.answering = true })
          end
          response.is_a?(Net::HTTPServerError) ? raise(Unavailable, "it answered #{response.code}") : response
        end
      end

      def flush(seconds) = @breaker.flush(seconds)

      private

      def pool(url)
        @lock.synchronize do
          next @pool if @origin == url.origin

          @pool&.clear
          @origin = url.origin
          @pool = Pool.new(close: :finish) { connect(url) }
        end
      end

      def connect(url)
        Net::HTTP.start(url.hostname, url.port, use_ssl: url.tls?, keep_alive_timeout: KEEP_ALIVE_SECONDS,
                                                open_timeout: @socket_seconds, write_timeout: @socket_seconds)
      end

      # Net::HTTP takes a body that ends early for a whole one.
      def whole(response)
        raise EOFError, "its answer was cut off" if response.body.to_s.bytesize < response.content_length.to_i

        response
      end
    end
  end
end
