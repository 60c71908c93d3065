# frozen_string_literal: true

module Sidefetch
  # Which requests a stub answers. Values are compared with <tt>===</tt>, so a Regexp or a Proc may stand for one, and a
  # Hash matches any that has at least its keys.
  class RequestPattern
    def initialize(url, method: nil, body: nil, json: nil, headers: nil)
      @wanted = { "url" => url.is_a?(Regexp) ? url : url.to_s, "body" => body, "json" => json,
                  "method" => method && Checks.http_method(:method, method),
                  "headers" => headers&.transform_keys { |name| name.to_s.downcase } }.compact
    end

    def match?(request)
      fields = { "method" => "GET", "headers" => {}, **request.fields }
      fields["json"] = JSON.parse(fields.fetch("body", "")) if @wanted.key?("json")
      fits?(@wanted, fields)
    rescue JSON::ParserError
      false
    end

    private

    def fits?(wanted, actual)
      case [wanted, actual]
      in [Hash, Hash] then wanted.all? { |key, value| actual.key?(key.to_s) && fits?(value, actual[key.to_s]) }
      in [Array, Array] then wanted.size == actual.size && wanted.zip(actual).all? { |pair| fits?(*pair) }
      in [Symbol, _] then wanted.name == actual
      else wanted === actual # rubocop:disable Style/CaseEquality
      end
    end
  end
end
