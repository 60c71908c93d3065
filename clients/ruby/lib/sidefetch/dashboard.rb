# frozen_string_literal: true

require "net/http"

module Sidefetch
  # The daemon's dashboard as a Rack app, behind the app's own login:
  #
  #   mount Sidefetch::Dashboard.new { |request| request.env["warden"].user&.admin? }, at: "/admin/sidefetch"
  class Dashboard
    PATHS = %r{\A/(?:dashboard(?:/data)?|assets/[\w-]+\.(?:css|js|svg))\z}
    HEADERS = %w[content-type content-security-policy referrer-policy x-content-type-options].freeze
    TIMEOUT_SECONDS = 5

    def initialize(&allowed)
      @allowed = allowed || raise(ArgumentError, "Sidefetch::Dashboard.new needs a block that says who may see it")
    end

    def call(env)
      request = ActionDispatch::Request.new(env)
      return plain(404, "Not found") unless request.get? && @allowed.call(request)
      return plain(302, "", "location" => "#{request.script_name}/dashboard") if request.path_info.chomp("/").empty?

      PATHS.match?(request.path_info) ? forward(request.path_info) : plain(404, "Not found")
    end

    private

    def forward(path)
      response = get(path)
      # Passed on, it would have the browser ask for the daemon's secret.
      return plain(502, "The gateway refused SIDEFETCH_SECRET") if response.code == "401"

      plain(response.code.to_i, response.body.to_s, response.each_header.to_h.slice(*HEADERS))
    rescue Unavailable, SystemCallError, IOError, SocketError, Timeout::Error, OpenSSL::SSL::SSLError => e
      plain(503, "The daemon cannot be reached: #{e.message}")
    end

    def get(path)
      url = Gateway.url(Sidefetch.config)
      options = { use_ssl: url.tls?, open_timeout: TIMEOUT_SECONDS, read_timeout: TIMEOUT_SECONDS, max_retries: 0 }
      Net::HTTP.start(url.hostname, url.port, options) do |http|
        http.get("#{url.prefix}#{path}", Gateway.authorization(Sidefetch.config))
      end
    end

    def plain(status, text, headers = {})
      [status, { "content-type" => "text/plain", "cache-control" => "no-store", **headers }, [text]]
    end
  end
end
