# frozen_string_literal: true

require "ipaddr"
require "net/http"

module Sidefetch
  # One call of the inline transport, which ends in the record that the daemon would have stored.
  class InlineCall
    MAX_REDIRECTS = 10
    REDIRECTS = %w[301 302 303 307 308].freeze
    HEADERS_FOR_ANY_ORIGIN = %w[accept accept-language user-agent].freeze
    ERRORS = {
      Timeout::Error => "timeout", OpenSSL::SSL::SSLError => "tls", SocketError => "unreachable",
      SystemCallError => "unreachable", IOError => "bad_response", Net::HTTPBadResponse => "bad_response",
      Zlib::Error => "bad_response", URI::Error => "invalid_request"
    }.freeze

    def initialize(lookup)
      @fields = lookup.request.fields
      @timeout = lookup.timeout
      @method = @fields.fetch("method", "GET")
      @headers = @fields.fetch("headers", {})
      @body = @fields["body"]
    end

    def record
      @uri = parse(@fields["url"])
      fetch
    rescue *ERRORS.keys => e
      Record.failure(ERRORS.find { |kind, _| e.is_a?(kind) }.last, e.message)
    end

    private

    def fetch
      (0..MAX_REDIRECTS).each do |redirects|
        return Record.failure("blocked", "The address is not public") if @fields["public_only"] && private_address?

        response = send_request
        return answer(response, redirects) unless REDIRECTS.include?(response.code) && response["location"]
        return Record.failure("blocked", "The redirect may not be followed") unless follow?(response)
      end
      Record.failure("too_many_redirects", "There were more than #{MAX_REDIRECTS} redirects")
    end

    def parse(url) = URI(url.b.gsub(/[^!-~]|["<>\\^`{|}]/n) { |byte| format("%%%02X", byte.ord) }.encode("UTF-8"))

    # Names are not resolved, since under WebMock they need not exist.
    def private_address?
      address = IPAddr.new(@uri.hostname).native
      address.loopback? || address.private? || address.link_local? || address.to_i.zero?
    rescue IPAddr::Error
      @uri.hostname.casecmp?("localhost")
    end

    def send_request
      request = Net::HTTP.const_get(@method.capitalize).new(@uri.request_uri, @headers)
      request.basic_auth(*[@uri.user, @uri.password].map { Settings::Url.unescape(_1.to_s) }) if @uri.user
      request.body = @body
      options = { use_ssl: @uri.scheme == "https", open_timeout: @timeout, read_timeout: @timeout, max_retries: 0 }
      Net::HTTP.start(@uri.hostname, @uri.port, options) { |http| http.request(request) }
    end

    def follow?(response)
      from = @uri
      @uri = from.merge(parse(response["location"]))
      if @method == "POST" && response.code < "307"
        @method = "GET"
        @body = nil
      end
      return true if %i[scheme host port].all? { |part| @uri.public_send(part) == from.public_send(part) }

      @headers = @headers.slice(*HEADERS_FOR_ANY_ORIGIN)
      @uri.is_a?(URI::HTTP) && @body.nil?
    end

    def answer(response, redirects)
      body = response.body.to_s.b
      kept = body.byteslice(0, @fields.fetch("max_bytes", body.bytesize))
      fields = { "state" => "ready", "status" => response.code.to_i, "fetched_at" => Clock.unix_ms,
                 "headers" => response.each_header.to_h.except("set-cookie"), "truncated" => (true if kept != body),
                 "url" => (@uri.to_s[/[^?#]*/] if redirects.positive?) }
      Record.new(fields.compact.merge(fault(fields["status"], kept)&.fields.to_h), kept)
    end

    def fault(status, body)
      return Record.failure("http_status", "The service answered #{status}") if status >= 400

      Record.failure("unexpected_body", "The body does not meet expect") unless expected?(body)
    end

    def expected?(body)
      @fields.fetch("expect", {}).all? { |pointer, wanted| at(JSON.parse(body), pointer)&.to_s == wanted.to_s }
    rescue JSON::ParserError
      false
    end

    def at(json, pointer)
      pointer.split("/", -1).drop(1).reduce(json) { |value, step| member(value, step) }
    end

    def member(value, step)
      return value[step.gsub("~1", "/").gsub("~0", "~")] if value.is_a?(Hash)

      value[step.to_i] if value.is_a?(Array) && step.match?(/\A\d{1,9}\z/)
    end
  end
end
