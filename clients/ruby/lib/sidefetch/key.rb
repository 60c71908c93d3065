# frozen_string_literal: true

require "digest"

module Sidefetch
  # The name under which a request's answer is stored. It must match the daemon's byte for byte.
  module Key
    def self.digest(fields) = Digest::SHA256.hexdigest(text(fields))

    def self.text(fields)
      pairs = { "method" => "GET" }.merge(fields.slice("method", "url", "body", "credential", "max_bytes"))
      pairs["public_only"] = true if fields["public_only"]
      fields["headers"]&.each { |name, value| pairs["header:#{name}"] = value }
      fields["expect"]&.each { |pointer, value| pairs["expect:#{pointer}"] = value }
      pairs.sort.flatten.map { |part| "#{part.to_s.bytesize}:#{part}" }.join
    end
  end
end
