# frozen_string_literal: true

# The sample web services of services/config.ru.
module Services
  ORIGIN = ENV.fetch("SERVICES_URL", "http://127.0.0.1:4100")

  def self.url(path, **query) = ["#{ORIGIN}#{path}", query.to_query.presence].compact.join("?")

  def self.sample_articles = %w[tea markup missing locked photo].map { |name| url("/articles/#{name}") }

  # Nil for a failure, whose body is an error's, and for a 200 that is not JSON.
  def self.json(result)
    result.json unless result.failed?
  rescue JSON::ParserError
    nil
  end
end
