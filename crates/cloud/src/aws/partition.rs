//! AWS partitions and their DNS names, from the SDKs' `partitions.json`.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Partition {
    /// As it appears in an ARN.
    pub id: &'static str,
    pub dns_suffix: &'static str,
    pub dual_stack_suffix: &'static str,
    /// Where calls to IAM are signed for.
    pub home_region: &'static str,
}

const BY_REGION_PREFIX: [(&str, &str, &str, &str, &str); 7] = [
    ("cn-", "aws-cn", "amazonaws.com.cn", "api.amazonwebservices.com.cn", "cn-north-1"),
    ("eusc-", "aws-eusc", "amazonaws.eu", "api.amazonwebservices.eu", "eusc-de-east-1"),
    ("us-gov-", "aws-us-gov", "amazonaws.com", "api.aws", "us-gov-west-1"),
    ("us-iso-", "aws-iso", "c2s.ic.gov", "api.aws.ic.gov", "us-iso-east-1"),
    ("us-isob-", "aws-iso-b", "sc2s.sgov.gov", "api.aws.scloud", "us-isob-east-1"),
    ("eu-isoe-", "aws-iso-e", "cloud.adc-e.uk", "api.cloud-aws.adc-e.uk", "eu-isoe-west-1"),
    ("us-isof-", "aws-iso-f", "csp.hci.ic.gov", "api.aws.hci.ic.gov", "us-isof-south-1"),
];

impl Partition {
    pub fn of_region(region: &str) -> Self {
        let found = BY_REGION_PREFIX.into_iter().find(|(prefix, ..)| region.starts_with(prefix));
        let (_, id, dns_suffix, dual_stack_suffix, home_region) =
            found.unwrap_or(("", "aws", "amazonaws.com", "api.aws", "us-east-1"));
        Self { id, dns_suffix, dual_stack_suffix, home_region }
    }

    /// The public endpoint of a regional service.
    pub(super) fn endpoint(self, prefix: &str, region: &str, fips: bool, dual_stack: bool) -> String {
        if prefix == "iam" {
            return self.iam_endpoint(fips, dual_stack);
        }
        // GovCloud's ordinary STS and EKS endpoints are its FIPS ones, and have no `-fips` twin.
        let has_twin = self.id != "aws-us-gov" || dual_stack || !matches!(prefix, "sts" | "eks" | "ssm" | "ec2");
        let suffix = if dual_stack { self.dual_stack_suffix } else { self.dns_suffix };
        match (fips && has_twin, prefix) {
            (true, "eks") if self.id == "aws" && !dual_stack => format!("https://fips.eks.{region}.{suffix}"),
            (true, _) => format!("https://{prefix}-fips.{region}.{suffix}"),
            (false, _) => format!("https://{prefix}.{region}.{suffix}"),
        }
    }

    /// IAM has one endpoint for a whole partition, named as its endpoint rules say.
    fn iam_endpoint(self, fips: bool, dual_stack: bool) -> String {
        let suffix = if dual_stack { self.dual_stack_suffix } else { self.dns_suffix };
        let host = match (self.id, fips, dual_stack) {
            ("aws-us-gov", ..) => "iam.us-gov".to_owned(),
            ("aws", true, true) => "iam-fips.global".to_owned(),
            ("aws" | "aws-cn" | "aws-eusc", false, true) => "iam.global".to_owned(),
            ("aws-iso" | "aws-iso-b", true, false) => format!("iam-fips.{}", self.home_region),
            (_, true, _) => "iam-fips".to_owned(),
            ("aws", ..) | (_, _, true) => "iam".to_owned(),
            _ => format!("iam.{}", self.home_region),
        };
        format!("https://{host}.{suffix}")
    }
}

#[cfg(test)]
mod tests {
    use super::Partition;

    #[test]
    fn endpoints_follow_the_partition() {
        let endpoint = |region, fips| Partition::of_region(region).endpoint("sts", region, fips, false);
        assert_eq!(endpoint("eu-west-1", false), "https://sts.eu-west-1.amazonaws.com");
        assert_eq!(endpoint("us-east-1", true), "https://sts-fips.us-east-1.amazonaws.com");
        assert_eq!(endpoint("us-gov-west-1", true), "https://sts.us-gov-west-1.amazonaws.com");
        assert_eq!(endpoint("cn-north-1", false), "https://sts.cn-north-1.amazonaws.com.cn");
        assert_eq!(endpoint("us-isob-east-1", false), "https://sts.us-isob-east-1.sc2s.sgov.gov");
        assert_eq!(endpoint("eusc-de-east-1", false), "https://sts.eusc-de-east-1.amazonaws.eu");
    }

    #[test]
    fn iam_has_one_endpoint_in_each_partition() {
        let endpoint = |region, fips| Partition::of_region(region).endpoint("iam", region, fips, false);
        assert_eq!(endpoint("eu-west-1", false), "https://iam.amazonaws.com");
        assert_eq!(endpoint("us-west-2", true), "https://iam-fips.amazonaws.com");
        assert_eq!(endpoint("us-gov-east-1", true), "https://iam.us-gov.amazonaws.com");
        assert_eq!(endpoint("cn-northwest-1", false), "https://iam.cn-north-1.amazonaws.com.cn");
    }
}
