# frozen_string_literal: true

require_relative "relay/request"

module Sidefetch
  # Brings hints to browsers on the app's own origin. This middleware takes a WebSocket or a long poll from Puma and
  # joins it to the gateway, so a waiting page holds no thread and needs no session.
  class Relay
    # It needs nio4r, which comes with Puma.
    autoload :Pump, File.expand_path("relay/pump", __dir__)

    # The app's URL as the current request has it, or nothing outside a request.
    def self.app_url
      env, script_name = Thread.current[:sidefetch_request]
      env ? "#{ActionDispatch::Request.new(env).base_url}#{script_name}" : ""
    end

    def initialize(app)
      @app = app
      @prefixes = %w[app poll].map { |route| "#{Sidefetch.config.poll_path}/#{route}/" }
      @lock = Mutex.new
    end

    def call(env)
      return relay(env) if env["PATH_INFO"].start_with?(*@prefixes) && BrowserConnection.new(Sidefetch.config).relayed?

      remembering(env) { @app.call(env) }
    end

    private

    def remembering(env)
      outer = Thread.current[:sidefetch_request]
      Thread.current[:sidefetch_request] = [env, env["SCRIPT_NAME"]]
      yield
    ensure
      Thread.current[:sidefetch_request] = outer
    end

    def relay(env)
      request = Request.parse(env["PATH_INFO"].b.delete_prefix(Sidefetch.config.poll_path), env)
      return refuse(400, "This takes a long poll, or a WebSocket with its Upgrade header") unless request
      return refuse(501, "This server cannot hand over a connection") unless env["rack.hijack"]

      pump.add(request) { env["rack.hijack"].call } ? [-1, {}, []] : refuse(503, "Too many pages are waiting")
    end

    # A forked worker has none of its parent's threads.
    def pump
      @lock.synchronize do
        @pump = Pump.new unless @pid == Process.pid
        @pid = Process.pid
        @pump
      end
    end

    def refuse(status, text) = [status, { "content-type" => "text/plain", "cache-control" => "no-store" }, [text]]
  end
end
