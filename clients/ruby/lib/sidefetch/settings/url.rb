# frozen_string_literal: true

module Sidefetch
  module Settings
    # A URL in a setting. Unlike URI.parse, and like the daemon, it takes a password that was pasted unescaped.
    class Url
      FORM = %r{\A(?<scheme>[a-z]+)://(?:(?<user>[^/?#:]*)(?::(?<password>[^/?#]*))?@)?
                (?<host>\[[\h:.]+\]|[^\s/?#:@\[\]\\]*)(?::(?<port>\d*))?
                (?<path>/[^?#]*)?(?:\?(?<query>[^#]*))?(?<fragment>\#.*)?\z}ix
      PORTS = { "http" => 80, "https" => 443, "amqp" => 5672, "amqps" => 5671 }.freeze

      # Nil unless it is a URL with one of +schemes+.
      def self.parse(text, schemes)
        parts = FORM.match(Settings.trim(text))
        new(parts) if parts && schemes.include?(parts[:scheme].downcase) && parts[:port].to_i < 65_536
      end

      def self.unescape(text) = text&.b&.gsub(/%\h\h/n) { |code| code[1, 2].hex.chr }&.force_encoding("UTF-8")

      def initialize(parts)
        @parts = parts
      end

      def scheme = @parts[:scheme].downcase

      def tls? = scheme.end_with?("s")

      def user = Url.unescape(@parts[:user])

      def password = Url.unescape(@parts[:password])

      # With the brackets of an IPv6 address, which +hostname+ leaves off.
      def host = @parts[:host].downcase

      def hostname = host.delete("[]")

      def port = @parts[:port].to_s.empty? ? PORTS[scheme] : @parts[:port].to_i

      def authority = port == PORTS[scheme] ? host : "#{host}:#{port}"

      def origin = "#{scheme}://#{authority}"

      def path = @parts[:path].to_s

      # The path that routes are added to.
      def prefix = path.sub(%r{/+\z}, "")

      def query = @parts[:query]

      def fragment? = !@parts[:fragment].nil?

      def inspect = "#<#{self.class.name} #{origin}>"
    end
  end
end
